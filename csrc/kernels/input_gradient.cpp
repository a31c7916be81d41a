#include "kernels/input_gradient.h"

#include "kernels/batches.h"
#include "kernels/gemm.h"

namespace torch_ort {
namespace {

constexpr int64_t kEnoughElements = 128, kMostPhases = 64;

// Calls `visit(position)` on each position within `extent`, in the order of memory.
template <class Visit>
void for_each_position(const Extent& extent, const Visit& visit) {
  for (int64_t z = 0; z < extent[0]; ++z) {
    for (int64_t y = 0; y < extent[1]; ++y) {
      for (int64_t x = 0; x < extent[2]; ++x) visit(Extent{z, y, x});
    }
  }
}

// A stride sorts the elements of the input, and the taps, into phases by the remainders of their positions.
// An element meets only the taps of its phase, as in a convolution of the gradient with a stride of 1.
class InputGradient {
 public:
  InputGradient(const GroupedWindow& attributes, const Operand& grad, const Operand& weight, Dims shape)
      : window_(attributes.window),
        grad_(grad),
        weight_(weight.as()),
        groups_(attributes.groups),
        channels_(weight.shape[1]),
        filters_(weight.shape[0] / groups_),
        kernel_(extent_of(weight.shape, window_.dims)),
        planes_(planes_of_gradient(extent_of(shape, window_.dims))),
        phases_(product(window_.stride)) {
    const Extent &stride = window_.stride, &dilation = window_.dilation, &padding = window_.padding;
    for (int64_t filter = 0, source = 0; filter < filters_;
         source = ++filter * channels_ * product(kernel_)) {
      for_each_position(kernel_, [&](const Extent& tap) {
        Extent at, back;
        for (int d = 0; d < 3; ++d) at[d] = tap[d] * dilation[d], back[d] = reach(d) - at[d] / stride[d];
        Phase& phase = phases_[phase_at(at)];
        phase.taps.push_back(filter * planes_.padded_size + planes_.padded_place(back[0], back[1], back[2]));
        phase.weights.push_back(source++);
      });
    }
    for_each_position(extent_of(shape, window_.dims), [&](Extent at) {
      for (int d = 0; d < 3; ++d) at[d] += padding[d];
      elements_.push_back(
          {phase_at(at), planes_.padded_place(at[0] / stride[0], at[1] / stride[1], at[2] / stride[2])});
    });
  }

  void run(const Context& context, float* result) const {
    const int64_t size = elements_.size(), depth = divide_up(filters_ * product(kernel_), phases_.size());
    for_padded_samples(context, planes_, grad_, [&](Range samples, const float* padded) {
      const Products products{groups_, samples.size() * size, depth, channels_,
                              phases_.size() > 1 ? 1536 : 768};
      for_each_block(context, products, [&](int64_t group, Range rows, Range channels) {
        Scratch scratch;
        const Rows sums{scratch.floats(rows.size() * channels.size()), channels.size()};
        for (size_t phase = 0; phase < phases_.size(); ++phase)
          sum_phase(phase, padded, group, rows, channels, sums);
        for_each_sample(rows, size, [&](int64_t sample, Range some, int64_t offset) {
          const Rows planes{result + ((samples.first + sample) * groups_ + group) * channels_ * size, size};
          simd().products.copy({sums.from(offset, 0).data, channels.size(), some.size(), 1, sums.stride},
                               planes.from(channels.first, some.first));
        });
      });
    });
  }

 private:
  // For each filter and tap: where its factor lies in the padded gradient, and its first channel's weight.
  struct Phase {
    std::vector<int64_t> taps, weights;
  };
  struct Place {
    int64_t phase, padded;
  };

  int64_t reach(int d) const { return (kernel_[d] - 1) * window_.dilation[d] / window_.stride[d]; }

  int64_t phase_at(const Extent& at) const {
    const Extent& stride = window_.stride;
    return (at[0] % stride[0] * stride[1] + at[1] % stride[1]) * stride[2] + at[2] % stride[2];
  }

  Planes planes_of_gradient(const Extent& input) const {
    Window window = window_;
    window.stride = window.dilation = {1, 1, 1};
    Extent kernel, counts;
    for (int d = 0; d < 3; ++d) {
      window.padding[d] = reach(d), kernel[d] = reach(d) + 1;
      counts[d] = (input[d] - 1 + window_.padding[d]) / window_.stride[d] + 1;
    }
    return Planes(window, grad_.shape, kernel, counts);
  }

  // Writes the rows of `sums` that are of one phase.
  void sum_phase(int64_t number, const float* padded, int64_t group, Range rows, Range channels,
                 Rows sums) const {
    const Phase& phase = phases_[number];
    std::vector<int64_t> places, own;
    for_each_sample(rows, elements_.size(), [&](int64_t sample, Range some, int64_t offset) {
      for (int64_t i = some.first; i < some.end; ++i) {
        if (elements_[i].phase != number) continue;
        places.push_back((sample * groups_ + group) * filters_ * planes_.padded_size + elements_[i].padded);
        own.push_back(offset + i - some.first);
      }
    });
    if (phase.taps.empty() || own.empty()) {
      for (int64_t row : own) std::fill_n(sums.from(row, 0).data, channels.size(), 0);
      return;
    }
    const Gathered patches{padded, places.data(), phase.taps.data(), std::ssize(places),
                           std::ssize(phase.taps)};
    const float* weights = weight_ + (group * filters_ * channels_ + channels.first) * product(kernel_);
    auto pack = [&](Range depth, Range some, Panels panels) {
      pack_weights(weights + some.first * product(kernel_), &phase.weights[depth.first], panels);
    };
    if (phases_.size() == 1) return multiply(patches, channels.size(), pack, sums);
    Scratch scratch;
    const Rows block{scratch.floats(own.size() * channels.size()), channels.size()};
    multiply(patches, channels.size(), pack, block);
    for (size_t i = 0; i < own.size(); ++i)
      std::copy_n(block.from(i, 0).data, channels.size(), sums.from(own[i], 0).data);
  }

  void pack_weights(const float* weights, const int64_t* rows, Panels panels) const {
    const int64_t widest = simd().products.panel_width, step = product(kernel_);
    for (int64_t first = 0; first < panels.columns; first += widest) {
      const int64_t count = std::min(widest, panels.columns - first), width = packed_size(1, count);
      float* to = panels.data + first * panels.rows;
      for (int64_t row = 0; row < panels.rows; ++row, to += width) {
        const float* from = weights + rows[row] + first * step;
#pragma GCC unroll 8
        for (int64_t i = 0; i < count; ++i) to[i] = from[i * step];
        std::fill(to + count, to + width, 0);
      }
    }
  }

  const Window& window_;
  const Operand& grad_;
  const float* weight_;
  // Channels and filters are those of one group.
  int64_t groups_, channels_, filters_;
  Extent kernel_;
  Planes planes_;
  std::vector<Phase> phases_;
  // For each element of a plane of the input.
  std::vector<Place> elements_;
};

void multiply_pointwise(const Context& context, int64_t groups, const Operand& grad, const Operand& weight,
                        float* result) {
  const int64_t filters = weight.shape[0] / groups, channels = weight.shape[1],
                size = product(grad.shape.subspan(2));
  for_each_block(context, {grad.shape[0] * groups, channels, filters, size},
                 [&](int64_t item, Range rows, Range columns) {
                   const Matrix a{weight.as() + item % groups * filters * channels, filters, channels,
                                  channels};
                   const Matrix b{grad.as() + item * filters * size, filters, size, size};
                   multiply(a.transposed().some_rows(rows), b.some_columns(columns),
                            Rows{result + item * channels * size, size}.from(rows.first, columns.first));
                 });
}

}  // namespace

bool gather_input_gradient(const Context& context, const GroupedWindow& attributes, const Operand& grad,
                           const Operand& weight, Dims shape, float* result) {
  const int64_t size = product(shape.subspan(2)), phases = product(attributes.window.stride);
  if (attributes.window.is_pointwise(weight.shape) && size >= 2 * kWidestVector) {
    multiply_pointwise(context, attributes.groups, grad, weight, result);
    return true;
  }
  // It multiplies the zeros around the gradient too, which must be few.
  const bool is_mostly_zeros = 2 * size > 3 * phases * product(grad.shape.subspan(2));
  if (phases > kMostPhases || shape[0] * size < kEnoughElements * phases || is_mostly_zeros ||
      !fills_vectors(weight.shape[1]))
    return false;
  InputGradient(attributes, grad, weight, shape).run(context, result);
  return true;
}

}  // namespace torch_ort
