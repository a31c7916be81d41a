// Accumulate: the running sum or product down each column of [tables, height, width].
// Floats run as doubles, and int64 wraps.
#include "kernels/kernel.h"
#include "kernels/simd.h"

namespace torch_ort {
namespace {

constexpr int64_t kTile = 256;  // Columns that one task takes.

template <class T, class Wide, bool kMultiplies>
void run_down(T* __restrict y, const T* x, int64_t rows, int64_t columns, int64_t stride) {
  auto next = [](Wide so_far, T x) { return kMultiplies ? so_far * x : so_far + x; };
  if (stride == 1) {
    Wide so_far = kMultiplies;
    for (int64_t row = 0; row < rows; ++row) y[row] = so_far = next(so_far, x[row]);
    return;
  }
  Wide so_far[kTile];
  std::fill_n(so_far, columns, kMultiplies);
  for (; rows > 0; --rows, x += stride, y += stride) {
    for (int64_t c = 0; c < columns; ++c) y[c] = so_far[c] = next(so_far[c], x[c]);
  }
}

class Accumulate {
 public:
  explicit Accumulate(Ort::ConstKernelInfo info) : multiplies_(info.GetAttribute<int64_t>("multiplies")) {}

  void compute(const Context& context) const {
    if (context.input(0).type == ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT) return run<float, double>(context);
    run<uint64_t, uint64_t>(context);
  }

 private:
  template <class T, class Wide>
  void run(const Context& context) const {
    const Operand x = context.input(0);
    const int64_t height = x.shape[1], width = x.shape[2], across = (width + kTile - 1) / kTile;
    T* y = context.output<T>(0, x.shape);
    const int64_t cost = 4 * height * std::min(width, kTile);
    context.parallel_for(x.shape[0] * across, cost, [&](int64_t first, int64_t last) {
      for (int64_t task = first; task < last; ++task) {
        const int64_t table = across > 1 ? task / across : task, column = (task - table * across) * kTile;
        const int64_t start = table * height * width + column, columns = std::min(kTile, width - column);
        if (multiplies_) {
          vectorized<run_down<T, Wide, true>>(y + start, x.as<T>() + start, height, columns, width);
        } else {
          vectorized<run_down<T, Wide, false>>(y + start, x.as<T>() + start, height, columns, width);
        }
      }
    });
  }

  bool multiplies_;
};

Registration<Accumulate> registration("Accumulate");

}  // namespace
}  // namespace torch_ort
