// The last resort: PyTorch's CPU kernels.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

namespace torch_ort {

// Counts the call, warns of it once per op, and runs it on the CPU. In strict mode it throws instead.
void fall_back(const c10::OperatorHandle& op, torch::jit::Stack* stack);
// The same, by the kernel for another key of the CPU's.
void fall_back_to(c10::DispatchKey key, const c10::OperatorHandle& op, torch::jit::Stack* stack);

}  // namespace torch_ort
