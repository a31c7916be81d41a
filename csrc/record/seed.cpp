// A backward pass starts from `ones_like(loss)` and may never read the loss. With the loss as an operand of
// those ones, the whole pass depends on it, and is skipped if the forward pass has failed.
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/empty_like.h>
#include <torch/library.h>

#include "runtime/types.h"

namespace torch_ort {
namespace {

using std::optional;

at::Tensor ones_like(const at::Tensor& self, optional<c10::ScalarType> dtype, optional<c10::Layout> layout,
                     optional<c10::Device> device, optional<bool> pin_memory,
                     optional<c10::MemoryFormat> format) {
  at::Tensor ones = at::empty_like(self, dtype, layout, device, pin_memory, format);
  bool may_be_seed = self.requires_grad() && ones.options().type_equal(self.options()) &&
                     ones.device() == self.device() && is_onnx_type(self.scalar_type());
  if (!may_be_seed) return ones.fill_(1);
  static auto op = c10::Dispatcher::singleton().findSchemaOrThrow("ort::seed_", "");
  torch::jit::Stack stack{ones, self};
  op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::PrivateUse1), &stack);
  return ones;
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(ort, m) { m.def("seed_(Tensor(a!) self, Tensor loss) -> ()"); }

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) { m.impl("ones_like", ones_like); }

}  // namespace torch_ort
