// PyTorch's own shape rules, cached by the exact sizes and strides of a call.
#pragma once

#include "record/signature.h"

namespace torch_ort {

struct Layout {
  TensorType type;
  at::DimVector sizes, strides;
};

using Layouts = c10::SmallVector<Layout, 1>;

// The layouts of an op's results. Throws what PyTorch throws for bad arguments.
std::shared_ptr<const Layouts> infer_layouts(const Arguments& call, const torch::jit::Stack& stack);

// Whether a returned value is one of the op's arguments, and not a new tensor.
inline bool is_alias(const c10::Argument& returned) { return returned.alias_info() != nullptr; }

}  // namespace torch_ort
