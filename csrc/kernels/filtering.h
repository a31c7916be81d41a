// What the kernels for plain and depthwise convolutions share: their inputs, and the steps that finish a sum.
#pragma once

#include <vector>

#include "kernels/planes.h"

namespace torch_ort {

// The inputs are the planes, the filters, and the zeros before and after each dim of a plane. Then come, if
// their attribute is set: a bias; the four vectors of a batch norm; a tensor to add; two bounds.
struct FilteringAttributes : GroupedWindow {
  explicit FilteringAttributes(Ort::ConstKernelInfo info);

  bool has_bias, has_norm, has_residual, has_bounds;
  float epsilon;
  // Whether the filters lie with their channels last.
  bool has_taps_first;
};

// One run of such a kernel.
class Filtering {
 public:
  Filtering(const Context& context, const FilteringAttributes& attributes);

  // Turns `count` sums into the results from position `at` on, rounding as separate ops do. The sums may lie
  // there already.
  void finish(const float* sums, int64_t filter, int64_t at, int64_t count) const;

  Operand x, weight;
  Window window;
  // The filters' has its channels second.
  std::vector<int64_t> weight_shape, shape;
  float* result;
  // Whether `finish` does more than to copy.
  bool has_finish;

 private:
  static void finish_row(const Filtering& self, const float* sums, int64_t filter, int64_t at, int64_t count);

  const float *bias_ = nullptr, *residual_ = nullptr;
  std::vector<float> scales_, shifts_;
  float low_, high_;
};

}  // namespace torch_ort
