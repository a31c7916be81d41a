// Loops over one row of floats, for softmax and the norms. Like those of simd.h, they are compiled once for
// each instruction set.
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
  // Returns the logarithm of the sum of exponentials. A row of -inf gives zeros.
  float (*safe_softmax)(const float* x, float* y, int64_t n);
  void (*softmax_backward)(const float* grad, const float* y, float* grad_x, int64_t n);
};

const RowLoops& row_loops();

}  // namespace torch_ort
