// What the in-place and `out=` forms of an op add to its definition.
#pragma once

#include "record/shapes.h"

namespace torch_ort {

using Results = c10::SmallVector<at::Tensor, 3>;

// The tensors that the caller gave for the results; none in the direct form.
Results destinations(const Overload& overload, const c10::FunctionSchema& schema,
                     const torch::jit::Stack& stack);

// The arguments at the top of `stack`, as the definition takes them.
torch::jit::Stack definition_arguments(const Overload& overload, const c10::FunctionSchema& schema,
                                       const torch::jit::Stack& stack, const Results& destinations);

// Checks that a result may go to `destination`, and resizes that if it is an `out=`. `given` holds the
// overload's own arguments.
void fit_destination(const Overload& overload, const at::Tensor& destination, const Layout& result,
                     c10::DeviceIndex device, const torch::jit::Stack& given);

// Replaces the arguments on `stack` by what the op returns: the arguments that it aliases, and `fresh`
// tensors.
void finish(const c10::FunctionSchema& schema, torch::jit::Stack& stack, Results fresh);

}  // namespace torch_ort
