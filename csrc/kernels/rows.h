// Loops over rows of floats, for softmax, attention and the norms. `simd()` gives them.
#pragma once

#include <cstdint>

namespace torch_ort {

// The sum of `a`, and that of `a * b`.
struct Sums {
  double plain = 0, product = 0;
};

struct RowLoops {
  // With a = b = x - center.
  Sums (*deviations)(const float* x, float center, int64_t n);
  // With a = grad and b = x - center.
  Sums (*gradient_sums)(const float* grad, const float* x, float center, int64_t n);
  // The same two for each element apart, added to `plain` and `product`. Without `grad`, the first.
  void (*add_to_columns)(const float* grad, const float* x, const float* centers, double* plain,
                         double* product, int64_t n);
  void (*layer_norm)(const float* x, float mean, float rstd, const float* weight, const float* bias, float* y,
                     int64_t n);
  // Adds to `grad_weight` and `grad_bias`.
  void (*layer_norm_backward)(const float* grad, const float* x, float mean, float rstd, const float* weight,
                              float* grad_x, float* grad_weight, float* grad_bias, int64_t n);
  // Returns the logarithm of the sum of exponentials. A row of -inf gives zeros. `y` may be `x`.
  float (*safe_softmax)(const float* x, float* y, int64_t n);
  // A row of -inf gives NaN, and subnormal results are kept. Returns 0. `y` may be `x`.
  float (*softmax)(const float* x, float* y, int64_t n);
  void (*softmax_backward)(const float* grad, const float* y, float* grad_x, int64_t n);
  // `addend` may be null.
  void (*scale_and_add)(float* x, float scale, const float* addend, int64_t n);
  // Turns `scores` into their softmax, and its `grad` into that of the scores before they were scaled.
  // `expected` is the mean of `grad` under the softmax.
  void (*attention_backward)(float* scores, float* grad, float logsumexp, float expected, float scale,
                             int64_t n);
};

}  // namespace torch_ort
