// The tensors among the arguments of a call, and the one device that they must share.
#pragma once

#include <ATen/core/ivalue.h>

#include <optional>

namespace torch_ort {

template <class Function>
void for_each_tensor(const c10::IValue& x, const Function& function) {
  if (x.isTensor() && x.toTensor().defined()) function(x.toTensor());
  if (!x.isList()) return;
  for (const c10::IValue& item : x.toListRef()) {
    if (item.isTensor() && item.toTensor().defined()) function(item.toTensor());
  }
}

// Such a tensor may be an operand on any device, as a Python number may.
inline bool is_host_number(const at::Tensor& tensor) { return tensor.is_cpu() && tensor.dim() == 0; }

// That of the first tensor that is on ort, if any is.
inline std::optional<c10::Device> device_among(c10::ArrayRef<c10::IValue> arguments) {
  std::optional<c10::Device> device;
  for (const c10::IValue& x : arguments) {
    for_each_tensor(x, [&](const at::Tensor& tensor) {
      if (!device && tensor.is_privateuseone()) device = tensor.device();
    });
    if (device) break;
  }
  return device;
}

template <class Name>
void check_same_device(const Name& op, c10::Device device, const at::Tensor& tensor) {
  TORCH_CHECK(tensor.device() == device, op,
              ": Expected all tensors to be on the same device, but found at least two devices, ", device,
              " and ", tensor.device(), "!");
}

}  // namespace torch_ort
