// The one lock over queues, caches, bindings and runs.
#pragma once

namespace torch_ort {

// Its holder may call Python, so no thread waits for it with the GIL. A thread may take it twice.
class Lock {
 public:
  Lock();
  ~Lock();
  Lock(const Lock&) = delete;
  Lock& operator=(const Lock&) = delete;
};

}  // namespace torch_ort
