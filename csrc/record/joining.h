// `cat`, and so `stack`, of many tensors.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

namespace torch_ort {

// If `op` is `cat` of more than a few tensors, runs it as a tree of small ones, and returns true. Each count
// of operands takes a graph of its own, so a list that grows would otherwise build without end.
bool join_in_groups(const c10::OperatorHandle& op, torch::jit::Stack& stack);

}  // namespace torch_ort
