// Copies to, from and between devices.
#pragma once

#include <ATen/core/Tensor.h>

namespace torch_ort {

// `copy_` between CPU tensors, without waking PyTorch's threads where a plain memcpy will do.
void copy_on_host(const at::Tensor& destination, const at::Tensor& source);

// Marks a tensor's memory as shared with others, for good. Returns a CPU tensor over that memory, or the
// tensor itself if the memory is a provider's own.
at::Tensor share(const at::Tensor& tensor);

// A tensor on the device over the memory of a CPU tensor.
at::Tensor borrow(const at::Tensor& tensor);

}  // namespace torch_ort
