#include "runtime/limits.h"

#include <ATen/Parallel.h>
#include <c10/util/ScopeExit.h>
#include <sched.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <fstream>

#include "runtime/openmp.h"

namespace torch_ort {
namespace {

size_t capacity = 0;
int most_processors = INT_MAX;

cpu_set_t own_processors() {
  cpu_set_t processors{};
  sched_getaffinity(0, sizeof(processors), &processors);
  return processors;
}

cpu_set_t all_processors() {
  cpu_set_t processors = own_processors();
  for (int processor : openmp_processors()) CPU_SET(processor, &processors);
  return processors;
}

}  // namespace

void set_limits(std::optional<size_t> memory, std::optional<int> processors) {
  struct sysinfo system{};
  sysinfo(&system);
  capacity =
      std::min<size_t>((system.totalram + system.totalswap) * system.mem_unit, memory.value_or(SIZE_MAX));
  most_processors = processors.value_or(INT_MAX);
}

size_t host_capacity() { return capacity; }

size_t resident_bytes() {
  size_t all = 0, resident = 0, in_files = 0;
  std::ifstream("/proc/self/statm") >> all >> resident >> in_files;
  return (resident - in_files) * getpagesize();
}

int thread_count() {
  static const int count = [] {
    int threads = at::get_num_threads();
    cpu_set_t processors = all_processors();
    int at_hand = CPU_COUNT(&processors);  // None on a machine with more than the set can name.
    return std::min({threads, most_processors, at_hand ? at_hand : threads});
  }();
  return count;
}

void on_all_processors(const std::function<void()>& start_threads) {
  cpu_set_t own = own_processors(), all = all_processors();
  if (CPU_EQUAL(&own, &all)) return start_threads();
  sched_setaffinity(0, sizeof(all), &all);
  auto restore = c10::make_scope_exit([&] { sched_setaffinity(0, sizeof(own), &own); });
  start_threads();
}

}  // namespace torch_ort
