#include "kernels/kernel.h"

#include <atomic>

#include "kernels/simd.h"

namespace torch_ort {
namespace {

// Handing work to another thread costs about this many passes over a float.
constexpr int64_t kWorthAThread = 16'000;
// A thread that wakes late then leaves its later parts to the others.
constexpr int64_t kPartsPerThread = 8;

std::vector<Conversions::Shape> shapes_if_any(Ort::ConstKernelInfo info, const char* name) {
  const std::vector<int64_t> numbers = numbers_if_any(info, name);
  std::vector<Conversions::Shape> shapes(numbers.size() / 3);
  for (const int64_t* next = numbers.data(); auto& [position, first, rank] : shapes)
    position = *next++, first = *next++, rank = *next++;
  return shapes;
}

Block floats_for(int64_t count) { return Memory::host().allocate(count * sizeof(float)); }
float* floats_in(const Block& block) { return reinterpret_cast<float*>(block.data()); }

}  // namespace

std::vector<int64_t> numbers_if_any(Ort::ConstKernelInfo info, const char* name) {
  size_t count = 0;
  const Ort::Status status(Ort::GetApi().KernelInfoGetAttributeArray_int64(info, name, nullptr, &count));
  return status.IsOK() ? info.GetAttributes<int64_t>(name) : std::vector<int64_t>();
}

Conversions::Conversions(Ort::ConstKernelInfo info)
    : widened(numbers_if_any(info, "widened")),
      narrowed(numbers_if_any(info, "narrowed")),
      input_shapes(shapes_if_any(info, "input_shapes")),
      output_shapes(shapes_if_any(info, "output_shapes")),
      input_count(info.GetInputCount() - (input_shapes.size() + output_shapes.size() > 0)) {}

Context::Context(OrtKernelContext* context, const Conversions& conversions)
    : context_(context), conversions_(conversions) {
  if (conversions.input_shapes.size() + conversions.output_shapes.size() > 0)
    sizes_ = input(conversions.input_count).as<int64_t>();
  for (size_t index : conversions.widened) {
    const Operand x = input(index);
    float* to = floats_in(widened_.emplace_back(Twin{index, floats_for(product(x.shape))}).floats);
    parallel_for(product(x.shape), 1, [&](int64_t begin, int64_t end) {
      simd().halves.widen(advanced(x.data, x.element(), begin), x.element(), to + begin, end - begin);
    });
  }
}

void Context::finish() const {
  for (const Twin& twin : to_narrow_) {
    const Element element{conversions_.narrowed[twin.index]};
    parallel_for(twin.count, 1, [&](int64_t begin, int64_t end) {
      void* to = static_cast<char*>(twin.output) + begin * size_of(element);
      simd().halves.narrow(floats_in(twin.floats) + begin, element, to, end - begin);
    });
  }
}

Dims Context::shape_among(const std::vector<Conversions::Shape>& shapes, size_t position,
                          Dims otherwise) const {
  const auto found = std::ranges::find(shapes, position, &Conversions::Shape::position);
  return found == shapes.end() ? otherwise : Dims(sizes_ + found->first, found->rank);
}

void* Context::output_data(size_t index, Dims shape) const {
  shape = shape_among(conversions_.output_shapes, index, shape);
  void* data =
      Ort::KernelContext(context_).GetOutput(index, shape.data(), shape.size()).GetTensorMutableRawData();
  if (conversions_.narrowed.empty() || Element{conversions_.narrowed[index]} == Element::kFloat) return data;
  return to_narrow_.emplace_back(Twin{index, floats_for(product(shape)), data, product(shape)}).floats.data();
}

int64_t threads_for(int64_t cost) { return std::clamp<int64_t>(cost / kWorthAThread, 1, thread_count()); }

Operand Context::input(size_t index) const {
  Ort::ConstValue value = Ort::KernelContext(context_).GetInput(index);
  Operand operand{value.GetTensorRawData()};
  const int64_t* dims = nullptr;
  size_t rank = 0;
  Ort::ThrowOnError(
      Ort::GetApi().GetTensorElementTypeAndShapeDataReference(value, &operand.type, &dims, &rank));
  operand.shape = shape_among(conversions_.input_shapes, index, {dims, rank});
  for (const Twin& twin : widened_) {
    if (twin.index == index) return {twin.floats.data(), operand.shape, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT};
  }
  return operand;
}

void Context::parallel_for(int64_t count, int64_t cost,
                           const std::function<void(int64_t, int64_t)>& work) const {
  int64_t threads = std::min(count, threads_for(count * cost));
  if (threads <= 1) return work(0, count);
  // Each thread starts on a share of its own, which is likely to be in its cache from the last kernel or
  // step.
  struct alignas(64) Share {
    std::atomic<int64_t> taken{0};
  };
  struct Parts {
    const std::function<void(int64_t, int64_t)>& work;
    int64_t count, per_share;
    std::vector<Share> shares;
    std::atomic_flag has_failed;
    std::exception_ptr failure;
  } shared{work, count, std::min(count / threads, kPartsPerThread), std::vector<Share>(threads)};
  auto take_parts = [](void* data, size_t thread) {
    auto& [work, count, per_share, shares, has_failed, failure] = *static_cast<Parts*>(data);
    int64_t parts = per_share * shares.size();
    for (size_t turn = 0; turn < shares.size(); ++turn) {
      size_t share = (thread + turn) % shares.size();
      for (int64_t next; (next = shares[share].taken++) < per_share;) {
        int64_t part = share * per_share + next;
        try {
          work(count * part / parts, count * (part + 1) / parts);
        } catch (...) {
          if (!has_failed.test_and_set()) failure = std::current_exception();
        }
      }
    }
  };
  Ort::KernelContext(context_).ParallelFor(take_parts, threads, 0, &shared);
  if (shared.failure) std::rethrow_exception(shared.failure);
}

}  // namespace torch_ort
