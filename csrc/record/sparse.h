// Sparse tensors: PyTorch's own, with their indices and values on the device.
#pragma once

#include "record/definition.h"

namespace torch_ort {

// Defines an op on sparse tensors by ops on dense ones. `composite` is as in Definition.
void define_sparse(const c10::OperatorHandle& op, std::function<bool(torch::jit::Stack&)> composite);

}  // namespace torch_ort
