// Max pooling with PyTorch's answers for NaN, -inf and ties, which ORT's own kernel does not give.
#include <limits>

#include "kernels/planes.h"

namespace torch_ort {
namespace {

using Floats = Strip::Floats;
using Ints = Strip::Ints;
using Longs = int64_t __attribute__((vector_size(8 * Strip::kLanes)));

constexpr float kLowest = -std::numeric_limits<float>::infinity();

void pool(const Planes& planes, const float* padded, float* maxima) {
  const std::span<const int64_t> taps = planes.padded_taps;
  const float* end = maxima + planes.windows;
  for (const Strip strip : planes.strips) {
    Floats best = Floats{} + kLowest;
    for (int64_t tap : taps) {
      Floats x = Strip::load(padded + strip.padded + tap);
      best = (x > best) | (x != x) ? x : best;
    }
    strip.store(maxima + strip.first, best, end);
  }
}

// Returns whether some window may hold nothing but -inf, and so still lacks its index.
bool pool_with_indices(const Planes& planes, const float* padded, float* maxima, int64_t* indices,
                       int32_t stride) {
  const std::span<const int64_t> padded_taps = planes.padded_taps, taps = planes.taps;
  const int64_t windows = planes.windows;
  Ints unset{};
  for (const Strip strip : planes.strips) {
    Floats best = Floats{} + kLowest;
    Ints offsets{};
    for (size_t tap = 0; tap < taps.size(); ++tap) {
      Floats x = Strip::load(padded + strip.padded + padded_taps[tap]);
      Ints wins = (x > best) | (x != x);
      best = wins ? x : best;
      offsets = wins ? Ints{} + static_cast<int32_t>(taps[tap]) : offsets;
    }
    unset |= (best == kLowest) & (Strip::kLane < strip.count);
    offsets += Strip::kLane * stride + static_cast<int32_t>(strip.corner);
    strip.store(maxima + strip.first, best, maxima + windows);
    strip.store(indices + strip.first, __builtin_convertvector(offsets, Longs), indices + windows);
  }
  bool any = false;
  for (int lane = 0; lane < Strip::kLanes; ++lane) any |= unset[lane] != 0;
  return any;
}

// Takes the input and the shape of the result. Gives the maxima and, if there is a second output, their
// indices, which must fit 32 bits.
class MaxPool {
 public:
  explicit MaxPool(Ort::ConstKernelInfo info)
      : window_(info),
        kernel_(info.GetAttributes<int64_t>("kernel_shape")),
        has_indices_(info.GetOutputCount() > 1) {}

  void compute(const Context& context) const {
    Operand x = context.input(0);
    Dims shape(context.input(1).as<int64_t>(), x.shape.size());
    Planes planes(window_, x.shape, kernel_, shape);
    float* maxima = context.output(0, shape);
    int64_t* indices = has_indices_ ? context.output<int64_t>(1, shape) : nullptr;
    int64_t cost = planes.size + planes.windows * planes.taps.size();
    context.parallel_for(product(shape) / planes.windows, cost, [&](int64_t first, int64_t end) {
      std::vector<float> padded(planes.padded_size, kLowest);
      for (int64_t plane = first; plane < end; ++plane) {
        int64_t at = plane * planes.windows;
        planes.pad(x.as() + plane * planes.size, padded.data());
        if (!indices) {
          vectorized<pool>(planes, padded.data(), maxima + at);
        } else if (vectorized<pool_with_indices>(planes, padded.data(), maxima + at, indices + at,
                                                 window_.stride[2])) {
          for (int64_t i = 0; i < planes.windows; ++i) {
            if (maxima[at + i] == kLowest) indices[at + i] = planes.first_tap(i);
          }
        }
      }
    });
  }

 private:
  Window window_;
  std::vector<int64_t> kernel_;
  bool has_indices_;
};

// Max pooling over any windows. Takes the input, with each plane as one last dim, and a table of (windows,
// taps) positions in a plane, for all planes or for each. Gives the maxima and their positions.
class PickMaxima {
 public:
  explicit PickMaxima(Ort::ConstKernelInfo) {}

  void compute(const Context& context) const {
    Operand x = context.input(0), table = context.input(1);
    const int64_t size = x.shape.back(), windows = table.shape.last(2)[0], taps = table.shape.back();
    std::vector<int64_t> shape(x.shape.begin(), x.shape.end());
    shape.back() = windows;
    float* maxima = context.output(0, shape);
    int64_t* indices = context.output<int64_t>(1, shape);
    context.parallel_for(product(x.shape) / size, 4 * windows * taps, [&](int64_t first, int64_t end) {
      for (int64_t i = first * windows; i < end * windows; ++i) {
        const float* plane = x.as() + i / windows * size;
        std::span window(table.as<int64_t>() + (table.shape.size() > 2 ? i : i % windows) * taps, taps);
        indices[i] = pick(plane, window);
        maxima[i] = plane[indices[i]];
      }
    });
  }

 private:
  static int64_t pick(const float* plane, std::span<const int64_t> window) {
    float best = kLowest;
    int64_t found = window[0], last_nan = -1;
    for (int64_t position : window) {
      found = plane[position] > best ? position : found;
      best = std::max(best, plane[position]);
      if (plane[position] != plane[position]) [[unlikely]]
        last_nan = position;
    }
    return last_nan < 0 ? found : last_nan;
  }
};

// Takes the gradient and the indices, with each plane as one last dim, and the size of a plane of the input.
class MaxPoolGradient {
 public:
  explicit MaxPoolGradient(Ort::ConstKernelInfo) {}

  void compute(const Context& context) const {
    Operand grad = context.input(0);
    const int64_t* indices = context.input(1).as<int64_t>();
    const int64_t windows = grad.shape.back(), size = *context.input(2).as<int64_t>();
    std::vector<int64_t> shape(grad.shape.begin(), grad.shape.end());
    shape.back() = size;
    float* result = context.output(0, shape);
    context.parallel_for(product(grad.shape) / windows, size + 4 * windows, [&](int64_t first, int64_t end) {
      const float* values = grad.as();
      for (int64_t plane = first; plane < end; ++plane) {
        float* sums = result + plane * size;
        std::fill_n(sums, size, 0.f);
        for (int64_t i = plane * windows; i < (plane + 1) * windows; ++i) {
          if (static_cast<uint64_t>(indices[i]) < static_cast<uint64_t>(size)) sums[indices[i]] += values[i];
        }
      }
    });
  }
};

Registration<MaxPool> max_pool("MaxPoolWithIndices");
Registration<PickMaxima> pick_maxima("PickMaxima");
Registration<MaxPoolGradient> max_pool_gradient("MaxPoolGradient");

}  // namespace
}  // namespace torch_ort
