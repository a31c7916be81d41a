// Keeps ORT's threads and PyTorch's from spinning at the same time.
#pragma once

#include <optional>

#include "runtime/openmp.h"

namespace torch_ort {

// While one exists, ORT's pool spins between nodes and PyTorch's OpenMP threads are stopped. At other times
// the pool sleeps, and ORT does all its work on the calling thread. Each further thread that has one takes
// the place of one of the pool's.
class AwakePool {
 public:
  explicit AwakePool(bool for_many_ops = false);
  ~AwakePool();
  AwakePool(const AwakePool&) = delete;
  AwakePool& operator=(const AwakePool&) = delete;

 private:
  std::optional<QuietOpenMp> openmp_;
};

// For a thread that keeps the count for itself and another: each takes a place as an AwakePool would, and
// those that it makes after `leave_pool_to_others` do nothing.
void count_pool_users(int change);
void leave_pool_to_others();

}  // namespace torch_ort
