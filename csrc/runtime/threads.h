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

}  // namespace torch_ort
