// The layout of a packed sequence: the rows of its first step, then the fewer of its second, and so on.
#pragma once

#include <ATen/core/Tensor.h>

namespace torch_ort {

// The number of rows that `batch_sizes` describes, or -1 unless it is a plain vector of int64 on the host
// whose elements are positive and never grow.
int64_t packed_rows(const at::Tensor& batch_sizes);

}  // namespace torch_ort
