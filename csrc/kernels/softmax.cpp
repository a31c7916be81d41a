// Softmax over the last dim, plain and as attention needs it, and its gradient.
#include "kernels/kernel.h"
#include "kernels/simd.h"

namespace torch_ort {
namespace {

struct Softmax {
  explicit Softmax(Ort::ConstKernelInfo) {}

  void compute(const Context& context) const {
    Operand x = context.input(0);
    int64_t rows = product(x.shape.first(x.shape.size() - 1)), n = x.shape.back();
    float* y = context.output(0, x.shape);
    const RowLoops& loops = simd().rows;
    context.parallel_for(rows, 6 * n, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) loops.softmax(x.as() + i * n, y + i * n, n);
    });
  }
};

// x -> the softmax, in which a row of -inf gives zeros, and each row's logsumexp, then 0.
struct SafeSoftmax {
  explicit SafeSoftmax(Ort::ConstKernelInfo) {}

  void compute(const Context& context) const {
    Operand x = context.input(0);
    Dims outer = x.shape.first(x.shape.size() - 1);
    int64_t n = x.shape.back();
    float *y = context.output(0, x.shape), *logsumexp = context.output(1, outer);
    const RowLoops& loops = simd().rows;
    context.parallel_for(product(outer), 6 * n, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) logsumexp[i] = loops.safe_softmax(x.as() + i * n, y + i * n, n);
    });
  }
};

// grad, the softmax -> the gradient of its input.
struct SoftmaxBackward {
  explicit SoftmaxBackward(Ort::ConstKernelInfo) {}

  void compute(const Context& context) const {
    Operand grad = context.input(0), y = context.input(1);
    int64_t rows = product(y.shape.first(y.shape.size() - 1)), n = y.shape.back();
    float* grad_x = context.output(0, y.shape);
    const RowLoops& loops = simd().rows;
    context.parallel_for(rows, 4 * n, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        loops.softmax_backward(grad.as() + i * n, y.as() + i * n, grad_x + i * n, n);
      }
    });
  }
};

Registration<Softmax> plain("Softmax");
Registration<SafeSoftmax> forward("SafeSoftmax");
Registration<SoftmaxBackward> backward("SoftmaxBackward");

}  // namespace
}  // namespace torch_ort
