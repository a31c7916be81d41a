// The one lock over queues, caches and the state of buffers. It is let go for whatever takes long.
#pragma once

#include <chrono>

namespace torch_ort {

// Its holder may need the GIL, so no thread waits for it with the GIL. A thread may take it twice.
class Lock {
 public:
  Lock();
  ~Lock();
  Lock(const Lock&) = delete;
  Lock& operator=(const Lock&) = delete;
};

// While one exists this thread does not hold the Lock, however often it had taken it.
class Unlocked {
 public:
  Unlocked();
  ~Unlocked();
  Unlocked(const Unlocked&) = delete;
  Unlocked& operator=(const Unlocked&) = delete;

 private:
  int depth_;
};

// While one exists this thread does not hold the GIL, whether or not it did.
class WithoutGil {
 public:
  WithoutGil();
  ~WithoutGil();
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;

 private:
  void* state_;
};

// Lets go of the Lock and the GIL until `wake_waiters` is called, or `limit` has passed.
void wait_unlocked(std::chrono::milliseconds limit);
void wake_waiters();

}  // namespace torch_ort
