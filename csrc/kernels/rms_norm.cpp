// RMSNorm over the last dim. Each step rounds as the op that it stands for does, the sum aside.
#include <cmath>
#include <utility>
#include <vector>

#include "kernels/kernel.h"
#include "kernels/simd.h"

namespace torch_ort {
namespace {

// The squares are floats, so they overflow and vanish where those of `x * x` do.
float sum_of_squares(const float* x, int64_t n) {
  constexpr int64_t kLanes = 16, kBlock = 16 * kLanes;
  double sum = 0;
  int64_t i = 0;
  while (i + kLanes <= n) {
    float lanes[kLanes]{};
    for (const int64_t end = std::min(n, i + kBlock); i + kLanes <= end; i += kLanes) {
      for (int64_t lane = 0; lane < kLanes; ++lane) lanes[lane] += x[i + lane] * x[i + lane];
    }
    for (float lane : lanes) sum += lane;
  }
  for (; i < n; ++i) sum += x[i] * x[i];
  return sum;
}

// Returns the row's factor. `weight` may be null, and `unweighted` may be `y`.
float normalize(const float* x, float epsilon, const float* weight, Element rounding, float* unweighted,
                float* y, int64_t n) {
  const float factor = 1 / std::sqrt(sum_of_squares(x, n) / static_cast<float>(n) + epsilon);
  for (int64_t i = 0; i < n; ++i) unweighted[i] = x[i] * factor;
  if (!weight) return factor;
  simd().halves.round(rounding, unweighted, n);
  for (int64_t i = 0; i < n; ++i) y[i] = unweighted[i] * weight[i];
  return factor;
}

// x, epsilon, and a weight or none -> y; optionally each row's factor and, with a weight, the rows without
// it.
class RmsNorm {
 public:
  explicit RmsNorm(Ort::ConstKernelInfo info) : rounding_(Element{info.GetAttribute<int64_t>("rounding")}) {}

  void compute(const Context& context) const {
    const Operand x = context.input(0);
    const float epsilon = *context.input(1).as();
    const float* weight = context.input_count() > 2 ? context.input(2).as() : nullptr;
    std::vector<int64_t> column(x.shape.begin(), x.shape.end());
    const int64_t n = std::exchange(column.back(), 1);
    const size_t outputs = Ort::KernelContext(context.handle()).GetOutputCount();
    float *y = context.output(0, x.shape), *factors = outputs > 1 ? context.output(1, column) : nullptr;
    float* normal = outputs > 2 ? context.output(2, x.shape) : y;
    context.parallel_for(product(column), 3 * n, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        const int64_t at = row * n;
        const float factor =
            vectorized<normalize>(x.as() + at, epsilon, weight, rounding_, normal + at, y + at, n);
        if (factors) factors[row] = factor;
      }
    });
  }

 private:
  Element rounding_;
};

Registration<RmsNorm> rms_norm("RMSNorm");

}  // namespace
}  // namespace torch_ort
