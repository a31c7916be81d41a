#include "runtime/openmp.h"

#include <dlfcn.h>
#include <pthread.h>

#include <chrono>
#include <utility>

namespace torch_ort {
namespace {

// OpenMP does not say whether it had threads to end, but joining one takes longer than this.
constexpr auto kTimeToJoin = std::chrono::microseconds(10);
// Holding the threads keeps them alive, so only ending them shows whether they are still in use.
constexpr int kRestartsBeforeHolding = 3, kHoldsBeforeEnding = 4096;

// Each thread that calls PyTorch has OpenMP threads of its own.
thread_local int restarts = 0, holds_left = 0;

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

// Returns whether there were any.
bool end_threads() {
  constexpr int kSoftPause = 1;
  if (!openmp().pause) return false;
  auto start = std::chrono::steady_clock::now();
  openmp().pause(kSoftPause);
  return std::chrono::steady_clock::now() - start > kTimeToJoin;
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

QuietOpenMp::QuietOpenMp(bool may_hold) {
  if (may_hold && holds_left > 0) {
    --holds_left;
    held_ = 1;
    openmp().start_region([](void* held) { static_cast<std::atomic<int>*>(held)->wait(1); }, &held_, 0);
  } else {
    bool recurs = end_threads() && may_hold && ++restarts % kRestartsBeforeHolding == 0;
    holds_left = recurs && openmp().start_region ? kHoldsBeforeEnding : 0;
  }
}

QuietOpenMp::~QuietOpenMp() {
  if (!held_.exchange(0)) return;
  held_.notify_all();
  openmp().end_region();
}

}  // namespace torch_ort
