// Where the elements of a view lie in a larger tensor.
#pragma once

#include "kernels/kernel.h"

namespace torch_ort {

struct Strided {
  // From a vector of int64: the offset, the sizes, then the strides (torch_ort/primitives/strided.py).
  explicit Strided(const Operand& words)
      : offset(*words.as<int64_t>()),
        sizes(words.as<int64_t>() + 1, words.shape[0] / 2),
        strides(sizes.data() + sizes.size(), sizes.size()) {}

  void require_within(const Operand& whole) const {
    if (product(sizes) == 0) return;
    int64_t first = offset, last = offset;
    for (size_t dim = 0; dim < sizes.size(); ++dim)
      (strides[dim] < 0 ? first : last) += (sizes[dim] - 1) * strides[dim];
    if (first < 0 || last >= product(whole.shape)) throw std::runtime_error("a view exceeds its storage");
  }

  int64_t offset;
  Dims sizes, strides;
};

}  // namespace torch_ort
