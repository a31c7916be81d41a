// Keeps ORT's threads and PyTorch's from spinning at the same time.
#pragma once

namespace torch_ort {

// While one exists, ORT's pool spins between nodes and PyTorch's OpenMP threads are stopped. At other times
// the pool sleeps, and ORT does all its work on the calling thread. Needs the Lock.
class AwakePool {
 public:
  AwakePool();
  ~AwakePool();
  AwakePool(const AwakePool&) = delete;
  AwakePool& operator=(const AwakePool&) = delete;
};

}  // namespace torch_ort
