// Rotary embedding. Its products are rounded before they are added, so what cancels op by op does here.
#include <vector>

#include "kernels/kernel.h"
#include "kernels/simd.h"

namespace torch_ort {
namespace {

// The row of `table` that broadcasts to a `row` of a tensor of `shape`.
const float* row_of(const Operand& table, Dims shape, int64_t row) {
  int64_t offset = 0, stride = shape.back();
  for (size_t dim = shape.size() - 1; dim-- > 0; row /= shape[dim], stride *= table.shape[dim]) {
    if (table.shape[dim] > 1) offset += row % shape[dim] * stride;
  }
  return table.as() + offset;
}

// `turned` is room for a row.
void rotate(const float* x, const float* cos, const float* sin, Element rounding, float* __restrict turned,
            float* __restrict y, int64_t n) {
  const int64_t half = n / 2;
  for (int64_t i = 0; i < n; ++i) y[i] = x[i] * cos[i];
  for (int64_t i = 0; i < half; ++i) turned[i] = -x[half + i] * sin[i];
  for (int64_t i = 0; i < half; ++i) turned[half + i] = x[i] * sin[half + i];
  simd().halves.round(rounding, y, n);
  simd().halves.round(rounding, turned, n);
  for (int64_t i = 0; i < n; ++i) y[i] += turned[i];
}

// x, cos, sin -> x * cos + cat(-second half of x, first half) * sin.
class RotaryEmbedding {
 public:
  explicit RotaryEmbedding(Ort::ConstKernelInfo info)
      : rounding_(Element{info.GetAttribute<int64_t>("rounding")}) {}

  void compute(const Context& context) const {
    const Operand x = context.input(0), cosines = context.input(1), sines = context.input(2);
    const int64_t n = x.shape.back();
    float* y = context.output(0, x.shape);
    context.parallel_for(product(x.shape) / n, 4 * n, [&](int64_t begin, int64_t end) {
      std::vector<float> turned(n);
      for (int64_t row = begin; row < end; ++row) {
        vectorized<rotate>(x.as() + row * n, row_of(cosines, x.shape, row), row_of(sines, x.shape, row),
                           rounding_, turned.data(), y + row * n, n);
      }
    });
  }

 private:
  Element rounding_;
};

Registration<RotaryEmbedding> rotary_embedding("RotaryEmbedding");

}  // namespace
}  // namespace torch_ort
