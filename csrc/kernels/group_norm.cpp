// Group norm and instance norm, which read each group the second time while it is still in the cache. No
// result depends on the number of threads.
#include <vector>

#include "kernels/kernel.h"
#include "kernels/moments.h"
#include "kernels/simd.h"
#include "runtime/limits.h"

namespace torch_ort {
namespace {

// Whole groups of one sample: `rows` runs, `stride` apart, of `channels` planes of `inner` elements.
struct Block {
  int64_t offset, rows, stride, channels, inner;
  // Its first group, counted over all samples, and its first channel.
  int64_t group, channel;

  // Calls `use(element, channel)`, both counted from the block's first.
  template <class Use>
  void for_each(const Use& use) const {
    for (int64_t row = 0; row < rows; ++row) {
      const int64_t at = row * stride;
      if (inner == 1) {
#pragma GCC ivdep
        for (int64_t c = 0; c < channels; ++c) use(at + c, c);
        continue;
      }
      for (int64_t c = 0; c < channels; ++c) {
#pragma GCC ivdep
        for (int64_t i = 0; i < inner; ++i) use(at + c * inner + i, c);
      }
    }
  }

  // Each channel's sums, as rows.h has them. `grad` may be null.
  void sum(const float* grad, const float* x, const float* centers, double* plain, double* product) const {
    const RowLoops& loops = simd().rows;
    std::fill_n(plain, channels, 0), std::fill_n(product, channels, 0);
    for (int64_t row = 0, at = offset; row < rows; ++row, at += stride) {
      if (inner == 1) {
        loops.add_to_columns(grad ? grad + at : nullptr, x + at, centers, plain, product, channels);
        continue;
      }
      for (int64_t c = 0, plane = at; c < channels; ++c, plane += inner) {
        Sums sums = grad ? loops.gradient_sums(grad + plane, x + plane, centers[c], inner)
                         : loops.deviations(x + plane, centers[c], inner);
        plain[c] += sums.plain, product[c] += sums.product;
      }
    }
  }
};

// Room for a thread's numbers about each channel of a block.
struct PerChannel {
  explicit PerChannel(int64_t n) : plain(n), product(n), center(n), scale(n), offset(n), slope(n) {}

  std::vector<double> plain, product;
  std::vector<float> center, scale, offset, slope;
};

// A tensor [samples, outer, channels, inner], whose channels fall into `count` groups.
struct Groups {
  Groups(Dims shape, int64_t count)
      : samples(shape[0]),
        outer(shape[1]),
        channels(shape[2]),
        inner(shape[3]),
        count(count),
        width(channels / count),
        size(outer * width * inner) {}

  // Calls `use(block, room)` on ORT's threads.
  template <class Use>
  void for_each_block(const Context& context, const Use& use) const {
    // Where channels come last, a group alone would use a fraction of each vector.
    const int64_t parts = inner > 1 ? count : std::min(count, (thread_count() + samples - 1) / samples);
    context.parallel_for(samples * parts, 4 * size * count / parts, [&](int64_t begin, int64_t end) {
      PerChannel room((count + parts - 1) / parts * width);
      for (int64_t item = begin; item < end; ++item) {
        const int64_t sample = item / parts, part = item % parts;
        const int64_t first = count * part / parts, last = count * (part + 1) / parts;
        use(Block{(sample * outer * channels + first * width) * inner, outer, channels * inner,
                  (last - first) * width, inner, sample * count + first, first * width},
            room);
      }
    });
  }

  int64_t samples, outer, channels, inner, count;
  // The channels and the elements of one group.
  int64_t width, size;
};

void normalize(const Block block, const PerChannel& room, const float* x, const float* bias,
               float* __restrict y) {
  const float *center = room.center.data(), *scale = room.scale.data();
  block.for_each([=](int64_t i, int64_t c) { y[i] = (x[i] - center[c]) * scale[c] + bias[c]; });
}

void differentiate(const Block block, const PerChannel& room, const float* grad, const float* x,
                   const float* weight, float* __restrict grad_x) {
  const float *center = room.center.data(), *rstd = room.scale.data();
  const float *offset = room.offset.data(), *slope = room.slope.data();
  block.for_each([=](int64_t i, int64_t c) {
    grad_x[i] = (grad[i] * weight[c] - offset[c] - (x[i] - center[c]) * slope[c]) * rstd[c];
  });
}

// x, weight, bias, the number of groups -> y, then each group's mean, biased variance and reciprocal standard
// deviation.
class GroupNorm {
 public:
  explicit GroupNorm(Ort::ConstKernelInfo info) : epsilon_(info.GetAttribute<float>("epsilon")) {}

  void compute(const Context& context) const {
    const Operand input = context.input(0);
    const float *x = input.as(), *weight = context.input(1).as(), *bias = context.input(2).as();
    const Groups groups(input.shape, *context.input(3).as<int64_t>());
    const int64_t shape[] = {groups.samples, groups.count}, width = groups.width;
    float *y = context.output(0, input.shape), *mean = context.output(1, shape);
    float *variance = context.output(2, shape), *rstd = context.output(3, shape);
    groups.for_each_block(context, [&](const Block& block, PerChannel& room) {
      for (int64_t c = 0; c < block.channels; c += width)
        std::fill_n(&room.center[c], width, center_near(x[block.offset + c * block.inner]));
      block.sum(nullptr, x, room.center.data(), room.plain.data(), room.product.data());
      for (int64_t first = 0, group = block.group; first < block.channels; first += width, ++group) {
        Sums sums;
        for (int64_t c = first; c < first + width; ++c)
          sums.plain += room.plain[c], sums.product += room.product[c];
        const Moments moments(sums, room.center[first], groups.size);
        mean[group] = moments.mean;
        variance[group] = moments.variance;
        rstd[group] = moments.rounded_rstd(epsilon_);
        for (int64_t c = first; c < first + width; ++c)
          room.center[c] = mean[group], room.scale[c] = rstd[group] * weight[block.channel + c];
      }
      vectorized<normalize>(block, room, x + block.offset, bias + block.channel, y + block.offset);
    });
  }

 private:
  float epsilon_;
};

// grad, x, mean and rstd [samples, groups], weight -> the gradient of x, then each sample's part [samples,
// channels] of those of the weight and the bias.
struct GroupNormBackward {
  explicit GroupNormBackward(Ort::ConstKernelInfo) {}

  void compute(const Context& context) const {
    const Operand input = context.input(1), mean = context.input(2);
    const float *grad = context.input(0).as(), *x = input.as(), *rstd = context.input(3).as();
    const float* weights = context.input(4).as();
    const Groups groups(input.shape, mean.shape[1]);
    const int64_t shape[] = {groups.samples, groups.channels}, width = groups.width;
    float* grad_x = context.output(0, input.shape);
    float *grad_weight = context.output(1, shape), *grad_bias = context.output(2, shape);
    groups.for_each_block(context, [&](const Block& block, PerChannel& room) {
      const float* weight = weights + block.channel;
      for (int64_t c = 0, group = block.group; c < block.channels; c += width, ++group) {
        std::fill_n(&room.center[c], width, mean.as()[group]);
        std::fill_n(&room.scale[c], width, rstd[group]);
      }
      block.sum(grad, x, room.center.data(), room.plain.data(), room.product.data());
      for (int64_t first = 0; first < block.channels; first += width) {
        const double scale = room.scale[first];
        Sums sums;
        for (int64_t c = first; c < first + width; ++c) {
          sums.plain += room.plain[c] * weight[c], sums.product += room.product[c] * weight[c];
          grad_weight[block.group * width + c] = room.product[c] * scale;
          grad_bias[block.group * width + c] = room.plain[c];
        }
        std::fill_n(&room.offset[first], width, float(sums.plain / groups.size));
        std::fill_n(&room.slope[first], width, float(sums.product / groups.size * scale * scale));
      }
      const int64_t at = block.offset;
      vectorized<differentiate>(block, room, grad + at, x + at, weight, grad_x + at);
    });
  }
};

Registration<GroupNorm> group_norm("GroupNorm");
Registration<GroupNormBackward> group_norm_backward("GroupNormBackward");

}  // namespace
}  // namespace torch_ort
