// torchao's `dequantize_affine` is several ops written in Python, and runs before each product with a weight
// that has groups. Here the usual form is one op, so that a flush keeps it with that product.
#include <ATen/TensorSubclassLikeUtils.h>
#include <ATen/TracerMode.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

namespace torch_ort {
namespace {

enum DequantizeArgument {
  kCodes,
  kBlockSize,
  kScales,
  kZeros,
  kCodesDtype,
  kLowest,
  kHighest,
  kDtype,
  kArguments
};

bool is_short_float(c10::ScalarType dtype) {
  return c10::isFloatingType(dtype) && (dtype == c10::kFloat || c10::elementSize(dtype) == 2);
}

bool is_plain_operand(const c10::IValue& x, const at::Tensor& codes) {
  if (!x.isTensor()) return false;
  const at::Tensor& tensor = x.toTensor();
  return tensor.defined() && !at::isTensorSubclassLike(tensor) && tensor.is_privateuseone() &&
         tensor.device() == codes.device() && tensor.is_contiguous() && !tensor.requires_grad() &&
         !tensor._fw_grad(0).defined();
}

int64_t bound_or(const c10::IValue& x, int64_t otherwise) { return x.isInt() ? x.toInt() : otherwise; }

// Rows of int8 with equal groups, and arguments that torchao would accept.
bool has_usual_form(c10::ArrayRef<c10::IValue> x) {
  if (x.size() != kArguments || !x[kCodes].isTensor() || !x[kCodesDtype].isInt() || !x[kDtype].isInt())
    return false;
  const at::Tensor& codes = x[kCodes].toTensor();
  if (!is_plain_operand(x[kCodes], codes) || !is_plain_operand(x[kScales], codes)) return false;
  if (!x[kBlockSize].isList() || codes.dim() != 2 || codes.numel() == 0) return false;
  const auto block = x[kBlockSize].toListRef();
  if (block.size() != 2 || bound_or(block[0], 0) != 1) return false;
  const int64_t group = bound_or(block[1], 0);
  if (group < 1 || codes.size(1) % group != 0) return false;
  auto has_one_per_group = [&](const c10::IValue& y) {
    return y.toTensor().numel() == codes.numel() / group;
  };
  if (!x[kZeros].isNone() && !(is_plain_operand(x[kZeros], codes) && has_one_per_group(x[kZeros]) &&
                               x[kZeros].toTensor().scalar_type() == c10::kChar))
    return false;
  return has_one_per_group(x[kScales]) && is_short_float(x[kScales].toTensor().scalar_type()) &&
         is_short_float(x[kDtype].toScalarType()) && codes.scalar_type() == c10::kChar &&
         x[kCodesDtype].toScalarType() == c10::kChar && bound_or(x[kLowest], 0) >= INT8_MIN &&
         bound_or(x[kHighest], 0) <= INT8_MAX;
}

void dequantize_affine(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const auto x = torch::jit::last(*stack, op.schema().arguments().size());
  if (at::tracer::impl::is_dispatch_enabled() || !has_usual_form(x))
    return op.callBoxedForDispatchKey(c10::DispatchKey::CompositeImplicitAutograd, *stack);
  static const auto own = c10::Dispatcher::singleton().findSchemaOrThrow("ort::dequantize", "");
  const bool has_four_bits = bound_or(x[kLowest], INT8_MIN) >= -8 && bound_or(x[kHighest], INT8_MAX) < 8;
  torch::jit::Stack call{x[kCodes], x[kScales], x[kZeros], x[kDtype], has_four_bits};
  own.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::PrivateUse1), &call);
  torch::jit::drop(*stack, kArguments);
  stack->push_back(std::move(call.back()));
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(ort, m) {
  m.def(
      "dequantize(Tensor codes, Tensor scales, Tensor? zeros, ScalarType dtype, bool has_four_bits) -> "
      "Tensor");
}

// These wait for torchao to define the op, if it is ever imported.
TORCH_LIBRARY_IMPL(torchao, AutogradPrivateUse1, m) {
  m.impl("dequantize_affine", torch::CppFunction::makeFromBoxedFunction<dequantize_affine>());
}

TORCH_LIBRARY_IMPL(torchao, PrivateUse1, m) {
  m.impl("dequantize_affine", torch::CppFunction::makeFromBoxedFunction<dequantize_affine>());
}

}  // namespace torch_ort
