// Layer norm, and the sums that batch norm takes over each channel. No result depends on the number of
// threads.
#include <vector>

#include "kernels/kernel.h"
#include "kernels/moments.h"
#include "kernels/simd.h"

namespace torch_ort {
namespace {

// x, weight, bias -> y, then the mean and the reciprocal standard deviation along the last dim.
class LayerNorm {
 public:
  explicit LayerNorm(Ort::ConstKernelInfo info) : epsilon_(info.GetAttribute<float>("epsilon")) {}

  void compute(const Context& context) const {
    Operand x = context.input(0);
    const float *weight = context.input(1).as(), *bias = context.input(2).as();
    Dims outer = x.shape.first(x.shape.size() - 1);
    int64_t n = x.shape.back();
    float *y = context.output(0, x.shape), *mean = context.output(1, outer), *rstd = context.output(2, outer);
    const RowLoops& loops = simd().rows;
    context.parallel_for(product(outer), 4 * n, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        const float* row = x.as() + i * n;
        float center = center_near(row[0]);
        Moments moments(loops.deviations(row, center, n), center, n);
        mean[i] = moments.mean;
        rstd[i] = moments.rstd(epsilon_);
        loops.layer_norm(row, mean[i], rstd[i], weight, bias, y + i * n, n);
      }
    });
  }

 private:
  float epsilon_;
};

// grad, x, mean, rstd, weight -> the gradients of x, weight and bias.
struct LayerNormBackward {
  explicit LayerNormBackward(Ort::ConstKernelInfo) {}

  void compute(const Context& context) const {
    constexpr int64_t kRowsPerBlock = 64;
    Operand x = context.input(1), weight = context.input(4);
    const float *grad = context.input(0).as(), *mean = context.input(2).as(), *rstd = context.input(3).as();
    int64_t n = x.shape.back(), rows = product(x.shape) / n,
            blocks = (rows + kRowsPerBlock - 1) / kRowsPerBlock;
    float* grad_x = context.output(0, x.shape);
    std::vector<float> partial(blocks * 2 * n);
    const RowLoops& loops = simd().rows;
    context.parallel_for(blocks, 6 * n * kRowsPerBlock, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin * kRowsPerBlock; i < std::min(rows, end * kRowsPerBlock); ++i) {
        float* sums = &partial[i / kRowsPerBlock * 2 * n];
        loops.layer_norm_backward(grad + i * n, x.as() + i * n, mean[i], rstd[i], weight.as(), grad_x + i * n,
                                  sums, sums + n, n);
      }
    });
    std::vector<double> totals(2 * n);
    for (int64_t block = 0; block < blocks; ++block) {
      for (int64_t i = 0; i < 2 * n; ++i) totals[i] += partial[block * 2 * n + i];
    }
    std::copy_n(totals.begin(), n, context.output(1, weight.shape));
    std::copy_n(totals.begin() + n, n, context.output(2, weight.shape));
  }
};

// The sums of rows.h over each channel of `x`, which is [outer, channels, inner]. `grad` may be null.
class ChannelSums {
 public:
  ChannelSums(const float* grad, const Operand& x, const float* centers)
      : grad_(grad),
        x_(x.as()),
        centers_(centers),
        outer_(x.shape[0]),
        channels_(x.shape[1]),
        inner_(x.shape[2]) {}

  std::vector<Sums> compute(const Context& context) const {
    bool has_short_runs = inner_ < 64 && outer_ >= 8;
    return has_short_runs ? by_columns(context) : by_runs(context);
  }

 private:
  std::vector<Sums> by_runs(const Context& context) const {
    std::vector<Sums> sums(channels_);
    const RowLoops& loops = simd().rows;
    context.parallel_for(channels_, 2 * outer_ * inner_, [&](int64_t begin, int64_t end) {
      for (int64_t c = begin; c < end; ++c) {
        Sums total;
        for (int64_t row = 0; row < outer_; ++row) {
          int64_t at = (row * channels_ + c) * inner_;
          Sums run = grad_ ? loops.gradient_sums(grad_ + at, x_ + at, centers_[c], inner_)
                           : loops.deviations(x_ + at, centers_[c], inner_);
          total.plain += run.plain;
          total.product += run.product;
        }
        sums[c] = total;
      }
    });
    return sums;
  }

  // Adds whole rows, in tiles whose sums stay in the nearest cache.
  std::vector<Sums> by_columns(const Context& context) const {
    constexpr int64_t kColumns = 512, kRows = 1024;
    int64_t width = channels_ * inner_;
    int64_t across = (width + kColumns - 1) / kColumns, down = (outer_ + kRows - 1) / kRows;
    std::vector<float> centers(width);
    for (int64_t c = 0; c < channels_; ++c) std::fill_n(&centers[c * inner_], inner_, centers_[c]);
    std::vector<double> plain(down * width), product(down * width);
    const RowLoops& loops = simd().rows;
    int64_t cost = 3 * std::min(width, kColumns) * std::min(outer_, kRows);
    context.parallel_for(down * across, cost, [&](int64_t begin, int64_t end) {
      for (int64_t tile = begin; tile < end; ++tile) {
        int64_t band = tile / across, first = tile % across * kColumns, to = band * width + first;
        for (int64_t row = band * kRows; row < std::min(outer_, (band + 1) * kRows); ++row) {
          int64_t at = row * width + first;
          loops.add_to_columns(grad_ ? grad_ + at : nullptr, x_ + at, &centers[first], &plain[to],
                               &product[to], std::min(kColumns, width - first));
        }
      }
    });
    std::vector<Sums> sums(channels_);
    for (int64_t run = 0; run < down * channels_; ++run) {
      Sums& total = sums[run % channels_];
      total.plain += std::reduce(plain.data() + run * inner_, plain.data() + (run + 1) * inner_);
      total.product += std::reduce(product.data() + run * inner_, product.data() + (run + 1) * inner_);
    }
    return sums;
  }

  const float *grad_, *x_, *centers_;
  int64_t outer_, channels_, inner_;
};

// x as [outer, channels, inner] -> each channel's mean, biased variance and reciprocal standard deviation.
class ChannelMoments {
 public:
  explicit ChannelMoments(Ort::ConstKernelInfo info) : epsilon_(info.GetAttribute<float>("epsilon")) {}

  void compute(const Context& context) const {
    Operand x = context.input(0);
    Dims shape = x.shape.subspan(1, 1);
    std::vector<float> centers(shape[0]);
    for (int64_t c = 0; c < shape[0]; ++c) centers[c] = center_near(x.as()[c * x.shape[2]]);
    std::vector<Sums> sums = ChannelSums(nullptr, x, centers.data()).compute(context);
    float *mean = context.output(0, shape), *variance = context.output(1, shape),
          *rstd = context.output(2, shape);
    for (int64_t c = 0; c < shape[0]; ++c) {
      Moments moments(sums[c], centers[c], x.shape[0] * x.shape[2]);
      mean[c] = moments.mean;
      variance[c] = moments.variance;
      rstd[c] = moments.rounded_rstd(epsilon_);
    }
  }

 private:
  float epsilon_;
};

// grad and x as [outer, channels, inner], mean -> each channel's sums of grad and of grad * (x - mean).
struct ChannelGradientSums {
  explicit ChannelGradientSums(Ort::ConstKernelInfo) {}

  void compute(const Context& context) const {
    Operand x = context.input(1);
    Dims shape = x.shape.subspan(1, 1);
    std::vector<Sums> sums = ChannelSums(context.input(0).as(), x, context.input(2).as()).compute(context);
    std::ranges::transform(sums, context.output(0, shape), &Sums::plain);
    std::ranges::transform(sums, context.output(1, shape), &Sums::product);
  }
};

Registration<LayerNorm> layer_norm("LayerNorm");
Registration<LayerNormBackward> layer_norm_backward("LayerNormBackward");
Registration<ChannelMoments> channel_moments("ChannelMoments");
Registration<ChannelGradientSums> channel_gradient_sums("ChannelGradientSums");

}  // namespace
}  // namespace torch_ort
