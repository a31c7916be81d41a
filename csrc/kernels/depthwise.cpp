// Convolutions with one channel and a few filters in each group, which have no matrices worth multiplying.
#include "kernels/filtering.h"
#include "kernels/scratch.h"

namespace torch_ort {
namespace {

using Floats = Strip::Floats;

// Strips go several at a time, as one sum alone would wait for each addition.
template <size_t kStrips>
void convolve_strips(Dims taps, const Strip* strips, const float* padded, const float* weights,
                     float* result) {
  Floats sums[kStrips];
  const float* sources[kStrips];
#pragma GCC unroll 4
  for (size_t s = 0; s < kStrips; ++s) sums[s] = Floats{}, sources[s] = padded + strips[s].padded;
  for (size_t i = 0; i < taps.size(); ++i) {
#pragma GCC unroll 4
    for (size_t s = 0; s < kStrips; ++s) sums[s] += Strip::load(sources[s] + taps[i]) * weights[i];
  }
#pragma GCC unroll 4
  for (size_t s = 0; s < kStrips; ++s) Strip::store(result + strips[s].first, sums[s]);
}

// It may write a strip past the end of `result`.
void convolve(const Planes& planes, const float* padded, const float* weights, float* result) {
  const Dims taps = planes.padded_taps;
  const Strip *strip = planes.strips.data(), *end = strip + planes.strips.size();
  for (; end - strip >= 4; strip += 4) convolve_strips<4>(taps, strip, padded, weights, result);
  for (; strip < end; ++strip) convolve_strips<1>(taps, strip, padded, weights, result);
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

struct Forward : FilteringAttributes {
  using FilteringAttributes::FilteringAttributes;

  void compute(const Context& context) const {
    const Filtering run(context, *this);
    const Planes planes(run.window, run.x.shape, run.weight_shape, run.shape);
    const int64_t filters = run.shape[1] / groups, taps = planes.taps.size();
    const int64_t cost = planes.size + filters * taps * planes.windows / 2;
    context.parallel_for(run.shape[0] * groups, cost, [&](int64_t first, int64_t end) {
      Scratch scratch;
      float *padded = scratch.floats(planes.padded_size + planes.windows + Strip::kLanes),
            *sums = padded + planes.padded_size;
      std::fill_n(padded, planes.padded_size, 0.f);
      for (int64_t plane = first; plane < end; ++plane) {
        planes.pad(run.x.as() + plane * planes.size, padded);
        for (int64_t i = 0, filter = plane % groups * filters; i < filters; ++i, ++filter) {
          vectorized<convolve>(planes, padded, run.weight.as() + filter * taps, sums);
          run.finish(sums, filter, (plane * filters + i) * planes.windows, planes.windows);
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
