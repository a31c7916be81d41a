#include "kernels/filtering.h"

#include <cmath>

namespace torch_ort {

FilteringAttributes::FilteringAttributes(Ort::ConstKernelInfo info)
    : GroupedWindow(info),
      has_bias(info.GetAttribute<int64_t>("bias")),
      has_norm(info.GetAttribute<int64_t>("norm")),
      has_residual(info.GetAttribute<int64_t>("residual")),
      has_bounds(info.GetAttribute<int64_t>("bounds")),
      epsilon(has_norm ? info.GetAttribute<float>("epsilon") : 0),
      has_taps_first(info.GetAttribute<int64_t>("taps_first")) {}

Filtering::Filtering(const Context& context, const FilteringAttributes& attributes)
    : x(context.input(0)),
      weight(context.input(1)),
      window(attributes.window),
      weight_shape(weight.shape.begin(), weight.shape.end()),
      shape{x.shape[0], weight.shape[0]},
      low_(-INFINITY),
      high_(INFINITY) {
  if (attributes.has_taps_first)
    std::rotate(weight_shape.begin() + 1, weight_shape.end() - 1, weight_shape.end());
  const int64_t* zeros = context.input(2).as<int64_t>();
  for (size_t i = 0, d = 3 - window.dims; d < 3; ++i, ++d) {
    window.padding[d] += zeros[i], window.end_padding[d] += zeros[window.dims + i];
    const int64_t span = (weight_shape[2 + i] - 1) * window.dilation[d] + 1;
    shape.push_back((x.shape[2 + i] + window.padding[d] + window.end_padding[d] - span) / window.stride[d] +
                    1);
  }
  result = context.output(0, shape);

  size_t position = 3;
  auto next = [&] { return context.input(position++).as(); };
  if (attributes.has_bias) bias_ = next();
  if (attributes.has_norm) {
    const float *gain = next(), *offset = next(), *mean = next(), *variance = next();
    scales_.resize(shape[1]), shifts_.resize(shape[1]);
    for (int64_t i = 0; i < shape[1]; ++i) scales_[i] = gain[i] / std::sqrt(variance[i] + attributes.epsilon);
    for (int64_t i = 0; i < shape[1]; ++i) shifts_[i] = offset[i] - mean[i] * scales_[i];
  }
  if (attributes.has_residual) residual_ = next();
  if (attributes.has_bounds) low_ = *next(), high_ = *next();
  has_finish = position > 3;
  if (std::isunordered(low_, high_)) scales_.assign(shape[1], NAN), shifts_ = scales_;
}

void Filtering::finish_row(const Filtering& self, const float* sums, int64_t filter, int64_t at,
                           int64_t count) {
  using Floats = Strip::Floats;
  // Adding -0 changes no number.
  const bool scales = !self.scales_.empty();
  const float bias = self.bias_ ? self.bias_[filter] : -0.f, scale = scales ? self.scales_[filter] : 1,
              shift = scales ? self.shifts_[filter] : -0.f, low = self.low_, high = self.high_;
  const float* residual = self.residual_ ? self.residual_ + at : nullptr;
  float* to = self.result + at;
  auto clip = [](auto y, auto low, auto high) {
    y = y < low ? low : y;
    return y > high ? high : y;
  };
  int64_t i = 0;
  for (; i + Strip::kLanes <= count; i += Strip::kLanes) {
    Floats y = (Strip::load(sums + i) + bias) * scale + shift;
    if (residual) y += Strip::load(residual + i);
    Strip::store(to + i, clip(y, low - Floats{}, high - Floats{}));
  }
  for (; i < count; ++i)
    to[i] = clip((sums[i] + bias) * scale + shift + (residual ? residual[i] : -0.f), low, high);
}

void Filtering::finish(const float* sums, int64_t filter, int64_t at, int64_t count) const {
  vectorized<finish_row>(*this, sums, filter, at, count);
}

}  // namespace torch_ort
