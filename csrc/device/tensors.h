// Making tensors on the device, and seeing their memory from the host.
#pragma once

#include <ATen/core/Tensor.h>

namespace torch_ort {

// An uninitialised tensor, with no memory until it needs some.
at::Tensor make_tensor(c10::DeviceIndex device, at::IntArrayRef sizes, at::IntArrayRef strides,
                       c10::ScalarType dtype);

// A CPU tensor over host memory that it does not own.
at::Tensor host_view(char* data, at::IntArrayRef sizes, at::IntArrayRef strides, c10::ScalarType dtype);

// Call it before `tensor` takes the place of another, which would be lost if it turned out to have no value.
// Runs the ops that it waits for, and throws their error.
void require_value(const at::Tensor& tensor);

}  // namespace torch_ort
