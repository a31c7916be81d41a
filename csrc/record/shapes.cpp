#include "record/shapes.h"

#include <ATen/EmptyTensor.h>
#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/record_function.h>
#include <c10/util/ScopeExit.h>

#include "runtime/lock.h"

namespace torch_ort {
namespace {

using c10::IValue;

constexpr size_t kMostLayouts = 16384;

IValue on_meta(const IValue& x) {
  if (x.isTensor() && x.toTensor().defined() && !x.toTensor().unsafeGetTensorImpl()->is_wrapped_number()) {
    const at::Tensor& tensor = x.toTensor();
    return at::Tensor(at::detail::empty_strided_meta(tensor.sizes(), tensor.strides(), tensor.scalar_type()));
  }
  if (x.isList()) {
    c10::impl::GenericList items = x.toList().copy();
    for (size_t i = 0; i < items.size(); ++i) items.set(i, on_meta(items.get(i)));
    return items;
  }
  return x.isDevice() ? IValue(c10::Device(c10::kMeta)) : x.isGenerator() ? IValue() : x;
}

void run_shape_rule(const Arguments& call, torch::jit::Stack& stack) {
  const Definition& definition = *call.signature->definition;
  at::AutoDispatchBelowADInplaceOrView no_autograd;
  at::DisableRecordFunctionGuard no_profiler;
  if (definition.shapes == Shapes::Meta) {
    for (IValue& x : stack) x = on_meta(x);
    Unlocked unlocked;  // The first kernel that is written in Python takes a second to import its modules.
    return definition.op.callBoxed(stack);
  }
  // This kernel applies the shape rule and calls the `out=` form, which does nothing in a dry run. It may
  // take data pointers, and so use up the hooks that watch them.
  auto watch = [&] {
    for (const at::Tensor& tensor : call.tensors) buffer_of(tensor.storage());
  };
  watch();  // Only the first time can it throw.
  auto watch_again = c10::make_scope_exit(watch);
  DryRun dry_run;
  definition.op.callBoxedForDispatchKey(c10::DispatchKey::CompositeExplicitAutogradNonFunctional, stack);
}

void append(Layouts& layouts, const IValue& x) {
  if (x.isList()) {
    for (const IValue& item : x.toListRef()) append(layouts, item);
  } else if (x.isTensor() && x.toTensor().defined()) {
    const at::Tensor& tensor = x.toTensor();
    layouts.push_back({{tensor.scalar_type(), static_cast<int8_t>(tensor.dim())},
                       at::DimVector(tensor.sizes()),
                       at::DimVector(tensor.strides())});
  } else {
    layouts.emplace_back();
  }
}

}  // namespace

std::shared_ptr<const Layouts> infer_layouts(const Arguments& call, const torch::jit::Stack& arguments) {
  static auto& cache = *new Cache<Layouts>(kMostLayouts);
  if (auto found = cache.find(call.shape_key)) return found;
  torch::jit::Stack stack = arguments;
  run_shape_rule(call, stack);
  Layouts layouts;
  const auto& returns = call.signature->definition->op.schema().returns();
  for (size_t i = 0; i < returns.size(); ++i) {
    if (!is_alias(returns[i])) append(layouts, stack[i]);
  }
  return cache.insert(call.shape_key, std::move(layouts));
}

}  // namespace torch_ort
