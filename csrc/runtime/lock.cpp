#include "runtime/lock.h"

#include <Python.h>

#include <condition_variable>
#include <mutex>
#include <utility>

#include "runtime/library.h"

namespace torch_ort {
namespace {

std::mutex mutex;
// Never destroyed, which would wait for a daemon thread that waits on it.
auto& woken = *new std::condition_variable;
thread_local int times_taken = 0;

void take() {
  if (mutex.try_lock()) return;
  WithoutGil without_gil;
  mutex.lock();
}

}  // namespace

Lock::Lock() {
  check_not_forked();
  if (times_taken++ == 0) take();
}

Lock::~Lock() {
  if (--times_taken == 0) mutex.unlock();
}

Unlocked::Unlocked() : depth_(std::exchange(times_taken, 0)) {
  if (depth_ > 0) mutex.unlock();
}

Unlocked::~Unlocked() {
  if (depth_ > 0) take();
  times_taken = depth_;
}

WithoutGil::WithoutGil() : state_(Py_IsInitialized() && PyGILState_Check() ? PyEval_SaveThread() : nullptr) {}

WithoutGil::~WithoutGil() {
  if (state_) PyEval_RestoreThread(static_cast<PyThreadState*>(state_));
}

void wait_unlocked(std::chrono::milliseconds limit) {
  WithoutGil without_gil;
  std::unique_lock held(mutex, std::adopt_lock);
  woken.wait_for(held, limit);
  held.release();
}

void wake_waiters() { woken.notify_all(); }

}  // namespace torch_ort
