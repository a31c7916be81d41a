#include "runtime/side_thread.h"

#include <condition_variable>
#include <mutex>
#include <thread>

#include "runtime/library.h"
#include "runtime/threads.h"

namespace torch_ort {

class SideThread {
 public:
  // Null if the system has no thread to give.
  static SideThread* instance() {
    static SideThread* made = []() -> SideThread* {
      auto side = std::make_unique<SideThread>();
      try {
        std::thread(&SideThread::serve, side.get()).detach();
      } catch (const std::system_error&) {
        return nullptr;
      }
      // ORT must not end under a run.
      std::atexit([] {
        if (!is_bad_fork()) instance()->wait_until([] { return instance()->is_free(); });
      });
      return side.release();
    }();
    return made;
  }

  bool is_free() const { return task_ == nullptr; }

  void start(SideTask& task) {
    std::lock_guard lock(mutex_);
    take_places(2);
    task_ = &task;
    changed_.notify_all();
  }

  template <class Condition>
  void wait_until(const Condition& condition) {
    std::unique_lock lock(mutex_);
    if (!condition()) take_places(1);
    changed_.wait(lock, condition);
  }

  void stand_back() {
    std::lock_guard lock(mutex_);
    if (is_free()) take_places(0);
  }

 private:
  // The next task comes with the next op after the last is done, sooner than a sleeping thread would wake.
  static constexpr auto kWaitBeforeSleep = std::chrono::microseconds(100);

  void take_places(int count) { count_pool_users(count - places_.exchange(count)); }

  void serve() {
    leave_pool_to_others();
    for (;;) {
      const auto until = std::chrono::steady_clock::now() + kWaitBeforeSleep;
      while (is_free() && places_ == 2 && std::chrono::steady_clock::now() < until) {
      }
      std::unique_lock lock(mutex_);
      if (is_free()) take_places(0);
      changed_.wait(lock, [&] { return !is_free(); });
      lock.unlock();
      task_.load()->work_();
      lock.lock();
      task_.exchange(nullptr)->is_done_.store(true, std::memory_order_release);
      changed_.notify_all();
    }
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::atomic<SideTask*> task_{nullptr};
  std::atomic<int> places_{0};
};

bool SideTask::is_possible() {
  return thread_count() > 1 && SideThread::instance() && SideThread::instance()->is_free();
}

SideTask::SideTask(std::function<void()> work) : work_(std::move(work)) {
  SideThread::instance()->start(*this);
}

void SideTask::stand_back() {
  if (thread_count() > 1 && SideThread::instance()) SideThread::instance()->stand_back();
}

SideTask::~SideTask() {
  if (!is_done()) SideThread::instance()->wait_until([&] { return is_done(); });
}

}  // namespace torch_ort
