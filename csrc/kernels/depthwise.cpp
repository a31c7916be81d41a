// Convolutions with one channel and a few filters in each group, which have no matrices worth multiplying.
#include "kernels/planes.h"

namespace torch_ort {
namespace {

using Floats = Strip::Floats;

void convolve(const Planes& planes, const float* padded, const float* weights, float bias, float* result) {
  const std::span<const int64_t> taps = planes.padded_taps;
  const float* end = result + planes.windows;
  for (const Strip& strip : planes.strips) {
    Floats sum = Floats{} + bias;
    for (size_t i = 0; i < taps.size(); ++i) sum += Strip::load(padded + strip.padded + taps[i]) * weights[i];
    strip.store(result + strip.first, sum, end);
  }
}

// Adds to `padded` one plane of the gradient times each of `weights`.
void scatter(const Planes& planes, const float* grad, const float* weights, float* padded) {
  const float* end = grad + planes.windows;
  for (int64_t tap : planes.padded_taps) {
    float weight = *weights++;
    for (const Strip& strip : planes.strips)
      strip.add(padded + tap + strip.padded, strip.load(grad + strip.first, end) * weight);
  }
}

// Adds to `sums` the product of one plane of the gradient with each tap.
void correlate(const Planes& planes, const float* padded, const float* grad, double* sums) {
  const std::span<const int64_t> taps = planes.padded_taps;
  const float* end = grad + planes.windows;
  // Taps go in threes, as one sum alone would wait for each addition.
  for (size_t first = 0; first < taps.size(); first += 3) {
    Floats totals[3] = {};
    const float* sources[3];
    for (size_t i = 0; i < 3; ++i) sources[i] = padded + taps[std::min(first + i, taps.size() - 1)];
    for (const Strip& strip : planes.strips) {
      Floats values = strip.load(grad + strip.first, end);
      for (size_t i = 0; i < 3; ++i)
        totals[i] += strip.masked(values * Strip::load(sources[i] + strip.padded));
    }
    for (size_t i = 0; i < 3 && first + i < taps.size(); ++i) {
      Floats t = totals[i];
      sums[first + i] += ((t[0] + t[4]) + (t[2] + t[6])) + ((t[1] + t[5]) + (t[3] + t[7]));
    }
  }
}

// Takes what ONNX's Conv does.
struct Forward : GroupedWindow {
  using GroupedWindow::GroupedWindow;

  void compute(const Context& context) const {
    Operand x = context.input(0), weight = context.input(1);
    const float* bias = context.input_count() > 2 ? context.input(2).as() : nullptr;
    std::vector<int64_t> shape{x.shape[0], weight.shape[0]};
    for (size_t dim = 2, d = 3 - window.dims; d < 3; ++dim, ++d) {
      int64_t span = (weight.shape[dim] - 1) * window.dilation[d] + 1;
      shape.push_back((x.shape[dim] + window.padding[d] + window.end_padding[d] - span) / window.stride[d] +
                      1);
    }
    Planes planes(window, x.shape, weight.shape, shape);
    float* result = context.output(0, shape);
    const int64_t filters = weight.shape[0] / groups, taps = planes.taps.size();
    context.parallel_for(
        x.shape[0] * groups, filters * taps * planes.windows, [&](int64_t first, int64_t end) {
          std::vector<float> padded(planes.padded_size);
          for (int64_t plane = first; plane < end; ++plane) {
            planes.pad(x.as() + plane * planes.size, padded.data());
            for (int64_t i = 0, filter = plane % groups * filters; i < filters; ++i, ++filter) {
              vectorized<convolve>(planes, padded.data(), weight.as() + filter * taps,
                                   bias ? bias[filter] : 0, result + (plane * filters + i) * planes.windows);
            }
          }
        });
  }
};

// Takes the output's gradient, the weight and the shape of the input.
struct ByInput : GroupedWindow {
  using GroupedWindow::GroupedWindow;

  void compute(const Context& context) const {
    Operand grad = context.input(0), weight = context.input(1);
    Dims shape(context.input(2).as<int64_t>(), grad.shape.size());
    Planes planes(window, shape, weight.shape, grad.shape);
    float* result = context.output(0, shape);
    const int64_t filters = weight.shape[0] / groups, taps = planes.taps.size();
    context.parallel_for(shape[0] * groups, filters * taps * planes.windows, [&](int64_t first, int64_t end) {
      std::vector<float> padded(planes.padded_size);
      for (int64_t plane = first; plane < end; ++plane) {
        for (int64_t i = 0, filter = plane % groups * filters; i < filters; ++i, ++filter) {
          vectorized<scatter>(planes, grad.as() + (plane * filters + i) * planes.windows,
                              weight.as() + filter * taps, padded.data());
        }
        planes.drain(padded.data(), result + plane * planes.size);
      }
    });
  }
};

// Takes the output's gradient, the input and the shape of the weight.
struct ByWeight : GroupedWindow {
  using GroupedWindow::GroupedWindow;

  void compute(const Context& context) const {
    Operand grad = context.input(0), x = context.input(1);
    Dims shape(context.input(2).as<int64_t>(), grad.shape.size());
    Planes planes(window, x.shape, shape, grad.shape);
    float* result = context.output(0, shape);
    const int64_t batch = x.shape[0], filters = shape[0] / groups, taps = planes.taps.size();
    context.parallel_for(groups, batch * filters * taps * planes.windows, [&](int64_t first, int64_t end) {
      std::vector<float> padded(planes.padded_size);
      std::vector<double> sums;
      for (int64_t group = first; group < end; ++group) {
        sums.assign(filters * taps, 0);
        for (int64_t plane = group; plane < batch * groups; plane += groups) {
          planes.pad(x.as() + plane * planes.size, padded.data());
          for (int64_t i = 0; i < filters; ++i) {
            vectorized<correlate>(planes, padded.data(), grad.as() + (plane * filters + i) * planes.windows,
                                  &sums[i * taps]);
          }
        }
        std::ranges::copy(sums, result + group * sums.size());
      }
    });
  }
};

Registration<Forward> forward("DepthwiseConv");
Registration<ByInput> input_gradient("DepthwiseInputGradient");
Registration<ByWeight> weight_gradient("DepthwiseWeightGradient");

}  // namespace
}  // namespace torch_ort
