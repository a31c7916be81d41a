// `torch.autocast("ort")`, which casts the same ops in the same way as CUDA's.
#include <ATen/autocast_mode.h>
#include <torch/library.h>

#include <span>

#include "device/devices.h"

namespace torch_ort {
namespace {

using Arguments = std::span<c10::IValue>;

bool is_eligible(const at::Tensor& tensor) { return at::autocast::is_eligible(tensor, kOrt); }

void cast(Arguments arguments, c10::ScalarType dtype) {
  for (c10::IValue& x : arguments) {
    if (x.isTensor()) x = at::autocast::cached_cast(dtype, x.toTensor(), kOrt);
    if (x.isTensorList()) x = at::autocast::cached_cast(dtype, at::TensorList(x.toTensorVector()), kOrt);
  }
}

void to_lower_precision(const c10::FunctionSchema&, Arguments arguments) {
  cast(arguments, at::autocast::get_autocast_dtype(kOrt));
}

void to_float(const c10::FunctionSchema&, Arguments arguments) { cast(arguments, at::kFloat); }

void to_widest(const c10::FunctionSchema&, Arguments arguments) {
  c10::ScalarType lower = at::autocast::get_autocast_dtype(kOrt);
  bool is_mixed = std::ranges::any_of(arguments, [&](const c10::IValue& x) {
    return x.isTensor() && is_eligible(x.toTensor()) && x.toTensor().scalar_type() != lower;
  });
  cast(arguments, is_mixed ? at::kFloat : lower);
}

void ask_for_float(const c10::FunctionSchema& schema, Arguments arguments) {
  c10::IValue& dtype = arguments[schema.argumentIndexWithName("dtype").value()];
  if (dtype.isNone() && is_eligible(arguments[0].toTensor())) dtype = at::kFloat;
}

template <auto policy>
void call_with(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::DispatchKey::AutocastPrivateUse1);
  policy(op.schema(), Arguments(*stack).last(op.schema().arguments().size()));
  op.callBoxed(stack);
}

template <auto policy>
void apply(torch::Library& library, std::initializer_list<const char*> names) {
  for (const char* name : names)
    library.impl(name, torch::CppFunction::makeFromBoxedFunction<call_with<policy>>());
}

#define NAME(op, ...) #op __VA_OPT__("." #__VA_ARGS__),

TORCH_LIBRARY_IMPL(aten, AutocastPrivateUse1, m) {
  apply<to_lower_precision>(m, {AT_FORALL_LOWER_PRECISION_FP(NAME)});
  apply<to_float>(m, {AT_FORALL_FP32(NAME)});
  apply<to_widest>(m, {AT_FORALL_PROMOTE(NAME)});
  apply<ask_for_float>(m, {AT_FORALL_FP32_SET_OPT_DTYPE(NAME)});
  apply<to_float>(m, {"norm.Scalar", "norm.ScalarOpt_dim"});
  // CUDA's autocast leaves these to fail in half precision. The CPU's makes them work, so this one does.
  apply<to_float>(m, {"binary_cross_entropy",
                      "ctc_loss.IntList",
                      "ctc_loss.Tensor",
                      "polar",
                      "view_as_complex",
                      "quantile",
                      "quantile.scalar",
                      "nanquantile",
                      "nanquantile.scalar",
                      "stft",
                      "stft.center",
                      "fft_fft",
                      "fft_fft2",
                      "fft_fftn",
                      "fft_ifft",
                      "fft_ifft2",
                      "fft_ifftn",
                      "fft_rfft",
                      "fft_rfft2",
                      "fft_rfftn",
                      "fft_irfft",
                      "fft_irfft2",
                      "fft_irfftn",
                      "fft_hfft",
                      "fft_ihfft",
                      "cholesky_inverse",
                      "cholesky_solve",
                      "inverse",
                      "pinverse",
                      "svd",
                      "linalg_cholesky",
                      "linalg_cholesky_ex",
                      "linalg_eig",
                      "linalg_eigh",
                      "linalg_eigvals",
                      "linalg_eigvalsh",
                      "linalg_inv",
                      "linalg_inv_ex",
                      "linalg_lstsq",
                      "linalg_qr",
                      "linalg_solve",
                      "linalg_svd",
                      "linalg_svdvals"});
}

TORCH_LIBRARY_IMPL(_, AutocastPrivateUse1, m) { m.fallback(torch::CppFunction::makeFallthrough()); }

}  // namespace
}  // namespace torch_ort
