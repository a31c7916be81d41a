#include "runtime/openmp.h"

#include <dlfcn.h>
#include <pthread.h>
#include <sys/stat.h>

#include <utility>

namespace torch_ort {
namespace {

// Holding the threads keeps them alive, so only ending them shows whether they are still in use.
constexpr int kRestartsBeforeHolding = 3, kHoldsBeforeEnding = 4096;
// Counting threads takes two microseconds, so it is not done each time where there were none.
constexpr int kEndingsBetweenCounts = 6;

// Each thread that calls PyTorch has OpenMP threads of its own.
thread_local int restarts = 0, holds_left = 0, endings_to_skip = 0, quiet_depth = 0;

struct OpenMp {
  template <class Function>
  Function* find(const char* name) {
    return reinterpret_cast<Function*>(dlsym(torch, name));
  }

  void* torch = dlopen("libtorch_cpu.so", RTLD_LAZY | RTLD_NOLOAD);
  int (*pause)(int kind) = find<int(int)>("omp_pause_resource_all");
  void (*start_region)(void (*work)(void*), void* data, unsigned threads) =
      find<void(void (*)(void*), void*, unsigned)>("GOMP_parallel_start");
  void (*end_region)() = find<void()>("GOMP_parallel_end");
  int (*count_places)() = find<int()>("omp_get_num_places");
  int (*count_processors)(int place) = find<int(int)>("omp_get_place_num_procs");
  void (*list_processors)(int place, int* ids) = find<void(int, int*)>("omp_get_place_proc_ids");
};

const OpenMp& openmp() {
  static const OpenMp functions;
  return functions;
}

void end_threads() {
  constexpr int kSoftPause = 1;
  if (openmp().pause) openmp().pause(kSoftPause);
}

// Linux gives this folder a link for each thread of the process.
size_t count_threads() {
  struct stat folder{};
  stat("/proc/self/task", &folder);
  return folder.st_nlink;
}

// A child would wait forever for threads that were only kept to be held.
const int fork_handler = pthread_atfork(
    [] {
      if (std::exchange(holds_left, 0) > 0) end_threads();
    },
    nullptr, nullptr);

}  // namespace

std::vector<int> openmp_processors() {
  std::vector<int> ids;
  for (int place = 0; openmp().count_places && place < openmp().count_places(); ++place) {
    size_t start = ids.size();
    ids.resize(start + openmp().count_processors(place));
    openmp().list_processors(place, ids.data() + start);
  }
  return ids;
}

QuietOpenMp::QuietOpenMp(bool may_hold) : is_outermost_(quiet_depth++ == 0) {
  if (!is_outermost_) return;
  if (may_hold && holds_left > 0) {
    --holds_left;
    held_ = 1;
    openmp().start_region([](void* held) { static_cast<std::atomic<int>*>(held)->wait(1); }, &held_, 0);
  } else {
    holds_left = 0;
    if (may_hold && openmp().start_region && endings_to_skip-- == 0) threads_before_ = count_threads();
    end_threads();
  }
}

QuietOpenMp::~QuietOpenMp() {
  --quiet_depth;
  // OpenMP does not say whether it had threads to end, so they are counted. That waits until now, as the
  // system lists a thread for a moment after it has been joined.
  if (threads_before_) {
    bool had_threads = count_threads() < *threads_before_;
    endings_to_skip = had_threads ? 0 : kEndingsBetweenCounts;
    if (had_threads && ++restarts % kRestartsBeforeHolding == 0) holds_left = kHoldsBeforeEnding;
  }
  if (!held_.exchange(0)) return;
  held_.notify_all();
  openmp().end_region();
}

}  // namespace torch_ort
