// The one path of every defined op: checks, results, and a record in the queue.
#pragma once

#include "record/definition.h"

namespace torch_ort {

// Replaces the arguments of `op` at the top of `stack` by its results.
void call(const Overload& overload, const c10::OperatorHandle& op, torch::jit::Stack& stack);

}  // namespace torch_ort
