#include "runtime/threads.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <mutex>

#include "runtime/library.h"
#include "runtime/smallest_model.h"

namespace torch_ort {
namespace {

// Ops that run one by one follow each other sooner than a sleeping thread would wake.
constexpr auto kWaitBeforeSleep = std::chrono::microseconds(30);

thread_local bool is_submitting = false;
// The AwakePools that exist. Only the outermost acts.
thread_local int depth = 0;

// ORT's global pool can only always spin or never. So it is told to spin, and between runs each of its
// threads is held asleep in the callback of a trivial RunAsync, the one way to run our code on them.
class Parking {
 public:
  Parking() {
    Ort::SessionOptions options;
    options.DisablePerSessionThreads().DisableMemPattern().DisableCpuMemArena();
    session_ = Ort::Session(environment(), kSmallestModel.data(), kSmallestModel.size(), options);
    auto memory = Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeDefault);
    int64_t size = 1;
    input_ = Ort::Value::CreateTensor(memory, &numbers_[0], 1, &size, 1);
    output_ = Ort::Value::CreateTensor(memory, &numbers_[1], 1, &size, 1);
  }

  void wake() { count_users(+1); }

  void park(bool at_once) {
    lingers_ = !at_once;
    count_users(-1);
  }

  void count_users(int change) {
    std::unique_lock lock(mutex_);
    users_ += change;
    int missing = to_hold() - parked_;
    parked_ += std::max(missing, 0);
    lock.unlock();
    if (missing < 0) woken_.notify_all();
    is_submitting = true;
    while (missing-- > 0) {
      Ort::Status status(Ort::GetApi().RunAsync(session_, nullptr, &kInputName, as_array(input_), 1,
                                                &kOutputName, 1, as_array(output_), hold, this));
      if (!status.IsOK()) hold(this, nullptr, 0, nullptr);
    }
    is_submitting = false;
  }

  void release_for_good() {
    std::lock_guard lock(mutex_);
    is_ending_ = true;
    woken_.notify_all();
  }

 private:
  static constexpr const char *kInputName = "x", *kOutputName = "y";

  // More spinning threads than processors would wait for each other's turns on them.
  int to_hold() const {
    if (is_ending_) return 0;
    return users_ == 0 ? thread_count() - 1 : std::min<int>(users_, thread_count()) - 1;
  }

  static OrtValue** as_array(Ort::Value& value) { return reinterpret_cast<OrtValue**>(&value); }

  static void hold(void* parking, OrtValue**, size_t, OrtStatus* status) {
    Ort::Status released(status);
    auto& self = *static_cast<Parking*>(parking);
    auto until = std::chrono::steady_clock::now() + kWaitBeforeSleep;
    while (self.lingers_ && self.users_ == 0 && std::chrono::steady_clock::now() < until) {
    }
    std::unique_lock lock(self.mutex_);
    // A pool whose queues are full runs the task on the thread that submits it.
    self.woken_.wait(lock, [&] { return self.parked_ > self.to_hold() || is_submitting; });
    --self.parked_;
  }

  float numbers_[2] = {};
  Ort::Session session_{nullptr};
  Ort::Value input_{nullptr}, output_{nullptr};
  std::mutex mutex_;
  std::condition_variable woken_;
  std::atomic<int> users_{0};
  std::atomic<bool> lingers_{true};
  // The threads that are held, or have a task waiting that will hold them.
  int parked_ = 0;
  bool is_ending_ = false;
};

Parking& parking() {
  static Parking* instance = [] {
    auto* made = new Parking;
    // Some builds of ORT join their threads at exit.
    std::atexit([] {
      if (!is_bad_fork()) parking().release_for_good();
    });
    return made;
  }();
  return *instance;
}

}  // namespace

void count_pool_users(int change) {
  if (change != 0) parking().count_users(change);
}

void leave_pool_to_others() { ++depth; }

AwakePool::AwakePool(bool for_many_ops) {
  if (thread_count() > 1 && depth == 0) {
    openmp_.emplace(for_many_ops);
    parking().wake();
  }
  ++depth;
}

AwakePool::~AwakePool() {
  --depth;
  if (openmp_) parking().park(/*at_once=*/openmp_->holds());
}

}  // namespace torch_ort
