// Tells ordinary eager code from that which something traces, transforms or watches.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

namespace torch_ort {

// Whether an op on `tensor` goes through reverse-mode autograd at most before it reaches the device. Only
// then may it be replaced by ops that PyTorch does not know, or by indices that are worked out on the host.
inline bool is_eager(const at::Tensor& tensor) {
  using enum c10::DispatchKey;
  constexpr c10::DispatchKeySet kEager{PrivateUse1, BackendSelect, ADInplaceOrView, AutogradPrivateUse1,
                                       AutocastPrivateUse1};
  if (!tensor.defined() || !tensor.is_privateuseone()) return false;
  const c10::DispatchKeySet keys = tensor.key_set() | c10::impl::tls_local_dispatch_key_set().included_;
  return (keys | kEager) == kEager && !tensor._fw_grad(0).defined();
}

}  // namespace torch_ort
