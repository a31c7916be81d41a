// Parallel loops whose work allocates, or calls ORT, and so may throw.
#pragma once

#include <exception>
#include <mutex>

#include "kernels/kernel.h"

namespace torch_ort {

// Like Context::parallel_for, but an exception from `work` reaches the caller.
template <class Work>
void run_tasks(const Context& context, int64_t count, int64_t cost, const Work& work) {
  std::exception_ptr failure;
  std::mutex mutex;
  context.parallel_for(count, cost, [&](int64_t first, int64_t end) {
    try {
      work(first, end);
    } catch (...) {
      std::lock_guard lock(mutex);
      failure = std::current_exception();
    }
  });
  if (failure) std::rethrow_exception(failure);
}

}  // namespace torch_ort
