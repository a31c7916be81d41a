// The gradient of a convolution's input, which is also a transposed convolution, as sums that each element
// gathers. No patches are stored.
#pragma once

#include "kernels/planes.h"

namespace torch_ort {

// Returns false, having done nothing, if the sizes do not suit it.
bool gather_input_gradient(const Context& context, const GroupedWindow& attributes, const Operand& grad,
                           const Operand& weight, Dims shape, float* result);

}  // namespace torch_ort
