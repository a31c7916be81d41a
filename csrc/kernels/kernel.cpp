#include "kernels/kernel.h"

#include <atomic>

namespace torch_ort {
namespace {

// Handing work to another thread costs about this many passes over a float.
constexpr int64_t kWorthAThread = 16'000;
// A thread that wakes late then leaves its later parts to the others.
constexpr int64_t kPartsPerThread = 8;

}  // namespace

Operand Context::input(size_t index) const {
  Ort::ConstValue value = Ort::KernelContext(context_).GetInput(index);
  Operand operand{value.GetTensorRawData()};
  const int64_t* dims = nullptr;
  size_t rank = 0;
  Ort::ThrowOnError(
      Ort::GetApi().GetTensorElementTypeAndShapeDataReference(value, &operand.type, &dims, &rank));
  operand.shape = {dims, rank};
  return operand;
}

void Context::parallel_for(int64_t count, int64_t cost,
                           const std::function<void(int64_t, int64_t)>& work) const {
  int64_t threads = std::min<int64_t>(thread_count(), count * cost / kWorthAThread);
  if (threads <= 1) return work(0, count);
  struct Parts {
    const std::function<void(int64_t, int64_t)>& work;
    int64_t count, parts;
    std::atomic<int64_t> next{0};
  } shared{work, count, std::min(count, threads * kPartsPerThread)};
  auto take_parts = [](void* data, size_t) {
    auto& [work, count, parts, next] = *static_cast<Parts*>(data);
    for (int64_t part; (part = next++) < parts;) work(count * part / parts, count * (part + 1) / parts);
  };
  Ort::KernelContext(context_).ParallelFor(take_parts, threads, 0, &shared);
}

}  // namespace torch_ort
