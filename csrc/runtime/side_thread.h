// One thread that runs sessions while the thread that asked for them goes on. Together they take the place of
// two of the pool's threads.
#pragma once

#include <atomic>
#include <functional>

namespace torch_ort {

class SideTask {
 public:
  // Whether one may be made. Both need the Lock.
  static bool is_possible();
  // `work` must not throw.
  explicit SideTask(std::function<void()> work);
  // Waits, and leaves this thread's processor to the pool meanwhile.
  ~SideTask();

  bool is_done() const { return is_done_.load(std::memory_order_acquire); }

  // Gives the two places back to the pool at once, if no task is in progress.
  static void stand_back();

 private:
  friend class SideThread;

  std::function<void()> work_;
  std::atomic<bool> is_done_{false};
};

}  // namespace torch_ort
