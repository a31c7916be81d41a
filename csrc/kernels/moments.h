// The mean and variance that the norms take.
#pragma once

#include <algorithm>
#include <cmath>

#include "kernels/rows.h"

namespace torch_ort {

// Deviations from any one of the values are small enough that a variance needs no second pass.
inline float center_near(float value) { return std::isfinite(value) ? value : 0; }

struct Moments {
  Moments(Sums deviations, float center, int64_t n) {
    double shift = deviations.plain / n;
    mean = center + shift;
    variance = std::max(deviations.product / n - shift * shift, 0.0);
  }
  float rstd(float epsilon) const { return 1 / std::sqrt(variance + epsilon); }
  // From the variance as a float, as an expansion has it, unless that has overflowed.
  float rounded_rstd(float epsilon) const {
    float rounded = variance;
    return std::isinf(rounded) ? rstd(epsilon) : 1 / std::sqrt(rounded + epsilon);
  }
  double mean, variance;
};

}  // namespace torch_ort
