// `cat`, and so `stack`, of many tensors.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

namespace torch_ort {

// If `op` is `cat` of more than a few tensors, runs it as a tree of small ones on one layout, and returns
// true. Each count of operands and each mix of layouts takes a graph, so a list would otherwise build without
// end.
bool join_in_groups(const c10::OperatorHandle& op, torch::jit::Stack& stack);

}  // namespace torch_ort
