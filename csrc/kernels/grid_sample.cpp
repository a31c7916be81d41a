// Sampling at the points of a grid, and its gradients. torch_ort/primitives/grid_sampling.py has the same
// maths in ONNX.
#include <array>
#include <cmath>

#include "kernels/kernel.h"

namespace torch_ort {
namespace {

enum Mode : int64_t { kLinear, kNearest, kCubic };
enum Padding : int64_t { kZeros, kBorder, kReflection };

// The corners of this many points are found at once, and then serve every channel.
constexpr int64_t kBlock = 64;
constexpr float kKeys = -0.75f;

// An element next to a point, along one dim. The slope is the weight's derivative by the grid's coordinate.
struct Neighbour {
  int64_t position;  // Negative if outside.
  float weight, slope;
};

struct Sampling {
  explicit Sampling(Ort::ConstKernelInfo info)
      : mode(info.GetAttribute<int64_t>("mode")),
        padding(info.GetAttribute<int64_t>("padding")),
        align_corners(info.GetAttribute<int64_t>("align_corners")) {}

  // Moves a coordinate into the input as `padding` says, and multiplies `slope` by the derivative of that.
  float confine(float at, float size, float if_nan, float& slope) const {
    if (padding == kZeros) return at;
    if (padding == kReflection) {
      float low = align_corners ? 0 : -0.5f, period = align_corners ? std::max(2 * size - 2, 1.f) : 2 * size;
      float distance = std::abs(at - low), there = distance - std::floor(distance / period) * period;
      if ((there > period - there) != (at < low)) slope = -slope;
      at = std::min(there, period - there) + low;
    }
    if (!(at > 0 && at < size - 1)) slope = 0;
    return at > 0 ? std::min(at, size - 1) : at <= 0 ? 0 : if_nan;
  }

  template <int kDims, int kTaps, bool kForGradient>
  std::array<Neighbour, kTaps> neighbours(float coordinate, int64_t count) const {
    float size = count, slope = align_corners ? (size - 1) / 2 : size / 2;
    // In images PyTorch rounds once, by a fused multiply-add. The difference shows in large ones.
    double scaled = kDims == 2 ? double{coordinate + 1} * slope : (coordinate + 1) * slope;
    float at = scaled - (align_corners ? 0 : 0.5);
    // PyTorch takes a NaN to the first element of an image. In a volume it reads the last, with no gradient.
    const float if_nan = kDims == 2 ? 0 : kForGradient ? NAN : size - 1;
    if (kTaps < 4) at = confine(at, size, if_nan, slope);
    auto place = [&](float x) { return x >= 0 && x < size ? static_cast<int64_t>(x) : -1; };
    float floor = std::floor(at), t = at - floor;
    if constexpr (kTaps == 1) {
      return {{{place(std::nearbyint(at)), 1, 0}}};
    } else if constexpr (kTaps == 2) {
      return {{{place(floor), 1 - t, -slope}, {place(floor + 1), t, slope}}};
    } else {
      std::array<Neighbour, 4> found;
      for (int i = 0; i < 4; ++i) {
        float x = i < 2 ? t + (1 - i) : (1 - t) + (i - 2), unused = 0;
        bool is_near = i == 1 || i == 2;
        float weight = is_near ? ((kKeys + 2) * x - (kKeys + 3)) * x * x + 1
                               : ((kKeys * x - 5 * kKeys) * x + 8 * kKeys) * x - 4 * kKeys;
        float rate = is_near ? (3 * (kKeys + 2) * x - 2 * (kKeys + 3)) * x
                             : (3 * kKeys * x - 10 * kKeys) * x + 8 * kKeys;
        found[i] = {place(confine(floor + (i - 1), size, if_nan, unused)), weight,
                    (i < 2 ? rate : -rate) * slope};
      }
      return found;
    }
  }

  // Calls `work.operator()<dims, neighbours along each dim>()`.
  template <class Work>
  void specialise(size_t dims, const Work& work) const {
    if (mode == kCubic) return work.template operator()<2, 4>();
    if (mode == kNearest)
      return dims == 2 ? work.template operator()<2, 1>() : work.template operator()<3, 1>();
    return dims == 2 ? work.template operator()<2, 2>() : work.template operator()<3, 2>();
  }

  int64_t mode, padding;
  bool align_corners;
};

// The neighbours of one point in all dims. Dims are in the grid's order, which begins with the last.
template <int kDims, int kTaps>
struct Corners {
  static constexpr int kCount = kDims == 2 ? kTaps * kTaps : kTaps * kTaps * kTaps;

  template <bool kWithSlopes>
  void find(const Sampling& sampling, const float* point, Dims shape) {
    std::array<Neighbour, kTaps> along[kDims];
    for (int d = 0; d < kDims; ++d)
      along[d] = sampling.neighbours<kDims, kTaps, kWithSlopes>(point[d], shape[kDims + 1 - d]);
    for (int corner = 0; corner < kCount; ++corner) {
      int64_t position = 0, step = 1;
      bool is_inside = true;
      float weight = 1;
      std::array<float, kDims> slope;
      slope.fill(1);
      for (int d = 0, rest = corner; d < kDims; step *= shape[kDims + 1 - d++], rest /= kTaps) {
        const Neighbour& neighbour = along[d][rest % kTaps];
        is_inside &= neighbour.position >= 0;
        position += neighbour.position * step;
        weight *= neighbour.weight;
        for (int by = 0; by < kDims; ++by) slope[by] *= by == d ? neighbour.slope : neighbour.weight;
      }
      // For points that are not finite, PyTorch gives NaN in images and 0 in volumes.
      if (kDims == 3 && !is_inside) weight = 0, slope.fill(0);
      positions[corner] = is_inside ? position : -1;
      weights[corner] = weight;
      if (kWithSlopes) slopes[corner] = slope;
    }
  }

  float value(const float* plane, int corner) const {
    return positions[corner] < 0 ? 0 : plane[positions[corner]];
  }

  int64_t positions[kCount];
  float weights[kCount];
  std::array<float, kDims> slopes[kCount];
};

// Takes the input and the grid.
struct GridSample : Sampling {
  using Sampling::Sampling;

  void compute(const Context& context) const {
    Operand x = context.input(0), grid = context.input(1);
    std::vector<int64_t> shape{x.shape[0], x.shape[1]};
    shape.insert(shape.end(), grid.shape.begin() + 1, grid.shape.end() - 1);
    float* result = context.output(0, shape);
    const int64_t channels = x.shape[1], size = product(x.shape.subspan(2)),
                  points = product(Dims(shape).subspan(2));
    const int64_t blocks = (points + kBlock - 1) / kBlock;
    specialise(x.shape.size() - 2, [&]<int kDims, int kTaps>() {
      using Point = Corners<kDims, kTaps>;
      context.parallel_for(
          x.shape[0] * blocks, kBlock * 4 * Point::kCount * (channels + 4), [&](int64_t first, int64_t end) {
            Point block[kBlock];
            for (int64_t task = first; task < end; ++task) {
              const int64_t sample = task / blocks, start = task % blocks * kBlock,
                            count = std::min(kBlock, points - start);
              const float* coordinates = grid.as() + (sample * points + start) * kDims;
              for (int64_t i = 0; i < count; ++i)
                block[i].template find<false>(*this, coordinates + i * kDims, x.shape);
              for (int64_t plane = sample * channels; plane < (sample + 1) * channels; ++plane) {
                const float* values = x.as() + plane * size;
                for (int64_t i = 0; i < count; ++i) {
                  float sum = kTaps == 1 ? -0.f : 0.f;  // The nearest element keeps its sign of zero.
                  for (int c = 0; c < Point::kCount; ++c)
                    sum += block[i].value(values, c) * block[i].weights[c];
                  result[plane * points + start + i] = sum;
                }
              }
            }
          });
    });
  }
};

// Takes the output's gradient, the input and the grid. Gives the gradient of the grid and, if there is a
// second output, that of the input.
struct GridSampleGradients : Sampling {
  explicit GridSampleGradients(Ort::ConstKernelInfo info)
      : Sampling(info), has_both(info.GetOutputCount() > 1) {}

  void compute(const Context& context) const {
    Operand grad = context.input(0), x = context.input(1), grid = context.input(2);
    float *by_grid = context.output(0, grid.shape),
          *by_input = has_both ? context.output(1, x.shape) : nullptr;
    const int64_t channels = x.shape[1], size = product(x.shape.subspan(2)),
                  points = product(grad.shape.subspan(2));
    specialise(x.shape.size() - 2, [&]<int kDims, int kTaps>() {
      using Point = Corners<kDims, kTaps>;
      auto run_block = [&](int64_t sample, int64_t start, int64_t count) {
        Point block[kBlock];
        float pulls[kBlock][Point::kCount] = {};
        const int64_t first = (sample * points + start) * kDims;
        for (int64_t i = 0; i < count; ++i)
          block[i].template find<true>(*this, grid.as() + first + i * kDims, x.shape);
        for (int64_t plane = sample * channels; plane < (sample + 1) * channels; ++plane) {
          for (int64_t i = 0; i < count; ++i) {
            const float share = grad.as()[plane * points + start + i];
            for (int c = 0; c < Point::kCount; ++c) {
              const int64_t position = block[i].positions[c];
              if (position < 0) continue;
              pulls[i][c] += share * x.as()[plane * size + position];
              if (by_input) by_input[plane * size + position] += share * block[i].weights[c];
            }
          }
        }
        for (int64_t i = 0; i < count * kDims; ++i) {
          float sum = 0;
          for (int c = 0; c < Point::kCount; ++c)
            sum += pulls[i / kDims][c] * block[i / kDims].slopes[c][i % kDims];
          by_grid[first + i] = mode == kNearest ? 0 : sum;
        }
      };
      context.parallel_for(
          x.shape[0], points * 8 * Point::kCount * (channels + 4), [&](int64_t first, int64_t end) {
            if (by_input)
              std::fill(by_input + first * channels * size, by_input + end * channels * size, 0.f);
            for (int64_t sample = first; sample < end; ++sample) {
              for (int64_t start = 0; start < points; start += kBlock)
                run_block(sample, start, std::min(kBlock, points - start));
            }
          });
    });
  }

  bool has_both;
};

Registration<GridSample> forward("SampleGrid");
Registration<GridSampleGradients> backward("SampleGridGradients");

}  // namespace
}  // namespace torch_ort
