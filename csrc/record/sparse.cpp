#include "record/sparse.h"

#include <c10/core/DeviceGuard.h>
#include <torch/library.h>

#include <map>
#include <set>

#include "record/fallback.h"
#include "record/operands.h"

namespace torch_ort {
namespace {

using Families = std::set<std::string_view>;

// Ops whose kernels for sparse tensors touch no memory, and only call ops on the indices and the values.
// Their in-place and `out=` forms are meant too.
// clang-format off
const Families kByDenseOps = {
    // The indices and values themselves.
    "_coalesced", "_dimI", "_dimV", "_indices", "_nnz", "_sparse_coo_tensor_with_dims",
    "_sparse_coo_tensor_with_dims_and_tensors", "_to_dense", "_to_sparse", "_values",
    "ccol_indices", "clone", "col_indices", "copy", "copy_sparse_to_sparse", "crow_indices",
    "dense_dim", "empty", "empty_like", "indices", "is_coalesced", "is_pinned", "resize", "resize_as_sparse",
    "row_indices", "select", "sparse_dim", "sparse_resize", "sparse_resize_and_clear", "values", "zero", "zeros",
    // Functions of each value.
    "abs", "asin", "asinh", "atan", "atanh", "ceil", "conj_physical", "deg2rad", "div", "erf", "erfinv",
    "expm1", "floor", "floor_divide", "frac", "isinf", "isnan", "isneginf", "isposinf", "log1p", "nan_to_num",
    "neg", "pow", "rad2deg", "relu", "round", "sgn", "sign", "signbit", "sin", "sinh", "sqrt", "tan", "tanh",
    "threshold_backward", "trunc",
    // Others. Those that compute come down to an `out=` form that Python defines.
    "add", "any", "cat", "mm", "mul", "mv", "narrow_copy", "native_norm", "norm", "permute", "sub", "unsqueeze",
    "view_as_complex", "view_as_real"};
// clang-format on
const Families kByDenseOpsInCoo = {"_to_sparse_csc", "_to_sparse_csr", "sum"};

auto& sparse_composites = *new std::map<std::string, std::function<bool(torch::jit::Stack&)>>;

std::optional<c10::Device> device_of_call(c10::ArrayRef<c10::IValue> arguments) {
  for (const c10::IValue& x : arguments) {
    if (x.isDevice() && x.toDevice().is_privateuseone()) return x.toDevice();
  }
  return device_among(arguments);
}

void check_devices(const c10::OperatorHandle& op, c10::Device device, c10::ArrayRef<c10::IValue> arguments) {
  for (size_t i = 0; i < arguments.size(); ++i) {
    for_each_tensor(arguments[i], [&](const at::Tensor& x) {
      if (x.is_sparse() || !is_host_number(x) || op.schema().is_mutable({c10::SchemaArgType::input, i}))
        check_same_device(op.operator_name(), device, x);
    });
  }
}

// `kOnHost` is the key of the same layouts on the CPU.
template <c10::DispatchKey kOnHost>
void call_sparse(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const auto arguments = torch::jit::last(*stack, op.schema().arguments().size());
  const std::optional<c10::Device> device = device_of_call(arguments);
  const c10::OptionalDeviceGuard guard(device);  // A new sparse tensor takes the current device.
  const std::string family = family_of(op.schema());
  if (const auto own = sparse_composites.find(name_of(op)); own != sparse_composites.end()) {
    check_devices(op, device.value(), arguments);
    if (own->second(*stack)) return;
  } else if (kByDenseOps.contains(family) ||
             (kOnHost == c10::DispatchKey::SparseCPU && kByDenseOpsInCoo.contains(family))) {
    return op.callBoxedForDispatchKey(kOnHost, *stack);
  }
  fall_back_to(kOnHost, op, stack);
}

// The fallback writes its results back with this.
at::Tensor replace_sparse(const at::Tensor& source, const at::Tensor& destination) {
  if (!destination.is_sparse()) return destination.resize_as_sparse_(source).copy_(source);
  destination.sparse_resize_and_clear_(source.sizes(), source.sparse_dim(), source.dense_dim());
  return destination.copy_(source);
}

// The device has just the ops that `cpu` has.
template <c10::DispatchKey kOnHost>
void serve_sparse(torch::Library& library) {
  for (const c10::OperatorName& name : c10::Dispatcher::singleton().getRegistrationsForDispatchKey(kOnHost)) {
    if (name.getNamespace() != "aten") continue;
    library.impl(c10::toString(name).c_str(),
                 torch::CppFunction::makeFromBoxedFunction<call_sparse<kOnHost>>());
  }
  library.impl("_copy_from_and_resize", replace_sparse);
}

}  // namespace

void define_sparse(const c10::OperatorHandle& op, std::function<bool(torch::jit::Stack&)> composite) {
  sparse_composites[name_of(op)] = std::move(composite);
}

TORCH_LIBRARY_IMPL(aten, SparsePrivateUse1, m) { serve_sparse<c10::DispatchKey::SparseCPU>(m); }
TORCH_LIBRARY_IMPL(aten, SparseCsrPrivateUse1, m) { serve_sparse<c10::DispatchKey::SparseCsrCPU>(m); }

}  // namespace torch_ort
