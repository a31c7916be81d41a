#include "record/call.h"

#include <ATen/EmptyTensor.h>
#include <ATen/MemoryOverlap.h>
#include <ATen/TracerMode.h>
#include <ATen/core/LegacyTypeDispatch.h>
#include <c10/core/AutogradState.h>
#include <torch/csrc/autograd/graph_task.h>

#include "device/generator.h"
#include "device/tensors.h"
#include "record/fallback.h"
#include "record/forms.h"
#include "record/joining.h"
#include "record/shapes.h"
#include "record/submit.h"
#include "record/tape.h"
#include "runtime/lock.h"
#include "runtime/types.h"

namespace torch_ort {
namespace {

using torch::jit::Stack;

constexpr size_t kMostOutlines = 64;
constexpr auto kDecomposition = c10::DispatchKey::CompositeExplicitAutograd;

// The tracer turns itself off below an op that it records. Of others, such as `convolution`, it sees only
// what they call.
bool is_traced_by_its_parts(const c10::OperatorHandle& op) {
  return at::tracer::impl::is_dispatch_enabled() && op.hasKernelForDispatchKey(kDecomposition);
}

// Autograd's threads inherit the tracer's dispatch key, but not the trace.
void warn_if_untraced() {
  if (at::tracer::impl::is_dispatch_enabled() && torch::autograd::get_current_graph_task_id() >= 0 &&
      c10::AutogradState::get_tls_state().get_multithreading_enabled()) {
    TORCH_WARN_ONCE(
        "torch.jit.trace does not see a backward pass on ort, and records its gradients as constants. Trace "
        "under torch.autograd.set_multithreading_enabled(False).");
  }
}

void check_scalars_fit(const Definition& definition, const Stack& stack, c10::ScalarType dtype) {
  for (size_t i = 0; i < stack.size(); ++i) {
    if (!definition.must_fit[i] || !stack[i].isScalar()) continue;
    switch (dtype) {
#define CONVERT(Type, Name)         \
  case c10::ScalarType::Name:       \
    stack[i].toScalar().to<Type>(); \
    break;
      AT_FORALL_SCALAR_TYPES_AND2(Half, BFloat16, CONVERT)
#undef CONVERT
      default:
        break;
    }
  }
}

// An outline whose guards hold, with its formulas evaluated into `registers`.
std::shared_ptr<const Outline> find_outline(Signature& signature, const TensorTypes& meta_types,
                                            Words numbers, Registers& registers) {
  for (const auto& outline : signature.outlines) {
    if (outline->meta_types == meta_types && outline->formulas.evaluate(numbers, registers)) return outline;
  }
  auto outline = std::make_shared<Outline>(compile_outline(signature, meta_types, numbers));
  TORCH_INTERNAL_ASSERT(outline->formulas.evaluate(numbers, registers), name_of(signature.definition->op),
                        " fails its own guards");
  if (signature.outlines.size() == kMostOutlines) signature.outlines.pop_back();
  signature.outlines.insert(signature.outlines.begin(), outline);
  return outline;
}

Layouts layouts_from(const Outline& outline, const Registers& registers) {
  Layouts layouts;
  for (const Outline::Result& result : outline.results) {
    Layout& layout = layouts.emplace_back(Layout{{result.dtype, static_cast<int8_t>(result.sizes.size())}});
    for (int size : result.sizes) layout.sizes.push_back(registers[size]);
    for (int stride : result.strides) layout.strides.push_back(registers[stride]);
  }
  return layouts;
}

bool all_empty(const Layouts& layouts) {
  return !layouts.empty() && std::ranges::all_of(layouts, [](const Layout& layout) {
    return layout.type && std::ranges::count(layout.sizes, 0) > 0;
  });
}

void check_within(const at::Tensor& tensor, const Buffer& buffer) {
  size_t end = at::detail::computeStorageNbytes(tensor.sizes(), tensor.strides(), tensor.itemsize(),
                                                tensor.storage_offset());
  TORCH_CHECK(end <= buffer.nbytes, "A tensor needs ", end, " bytes of a storage that was resized to ",
              buffer.nbytes, ".");
}

void submit(Arguments& call, std::shared_ptr<const Outline> outline, const Results& results) {
  if (outline->is_random) call.numbers[0] = draw_key(call.generator.value_or(default_generator(call.device)));
  Record record{std::move(call.signature), std::move(outline),     {}, {},
                call.tensors.size(),       std::move(call.numbers)};
  for (int operand : record.outline->written) record.written_bytes += call.tensors[operand].nbytes();
  for (const at::Tensor& result : results) {
    record.destinations.emplace_back();
    if (!result.defined()) continue;
    record.destinations.back() = {result.scalar_type(), static_cast<int8_t>(result.dim())};
    append_layout(record.numbers, result);
    call.tensors.push_back(result);
    record.written_bytes += result.nbytes();
  }
  if (record.written_bytes == 0 && !record.outline->can_fail) return;
  c10::SmallVector<Need, 4> needs;
  for (const at::Tensor& tensor : call.tensors) {
    Buffer& buffer = buffer_of(tensor.storage());
    check_within(tensor, buffer);
    record.buffers.push_back(pointer_to(buffer));
    needs.push_back(
        {&buffer, needs.size() < record.operand_count ? Access::Read : Access::Write, tensor.scalar_type()});
  }
  for (int operand : record.outline->written) needs[operand].access = Access::Write;
  if (Recorder* recorder = Recorder::active()) recorder->see(record, call.device, call.tensors);
  if (call.generator) Recorder::spoil();
  enqueue(call.device, std::move(record), needs);
}

void count_call(const Overload& overload) {
  ++*overload.calls;
  if (Recorder* recorder = Recorder::active()) recorder->see_call(overload.calls);
}

// Returns false if the op has to fall back.
bool record_call(const Overload& overload, const Stack& given, Stack& stack, Results& results) {
  Lock lock;
  Definition& definition = *overload.definition;
  Arguments call(definition, stack);
  if (!call.signature) return false;
  if (!std::ranges::all_of(results, [](const auto& out) { return is_onnx_type(out.scalar_type()); }))
    return false;

  std::shared_ptr<const Layouts> inferred;
  TensorTypes meta_types;
  if (definition.shapes != Shapes::Lowering) {
    inferred = infer_layouts(call, stack);
    for (const Layout& layout : *inferred) {
      if (layout.type && !is_onnx_type(layout.type.dtype)) return false;
      meta_types.push_back(layout.type);
      call.numbers.append(layout.sizes.begin(), layout.sizes.end());
    }
  }
  if (!call.tensors.empty()) check_scalars_fit(definition, stack, call.tensors[0].scalar_type());

  std::shared_ptr<const Outline> outline;
  Layouts own;
  if (!inferred || !all_empty(*inferred) || definition.op.schema().is_mutable()) {
    c10::SmallVector<int64_t, 256> registers;
    outline = find_outline(*call.signature, meta_types, call.numbers, registers);
    if (outline->falls_back) return false;
    if (!inferred) own = layouts_from(*outline, registers);
  }
  const Layouts& layouts = inferred ? *inferred : own;
  if (overload.form == Form::Direct) {
    for (size_t i = 0; i < layouts.size(); ++i) {
      const Layout& layout = layouts[i];
      bool wanted = layout.type && (!outline || (i < outline->results.size() &&
                                                 outline->results[i].dtype != c10::ScalarType::Undefined));
      results.push_back(wanted ? make_tensor(call.device, layout.sizes, layout.strides, layout.type.dtype)
                               : at::Tensor());
    }
  } else {
    for (size_t i = 0; i < results.size(); ++i)
      fit_destination(overload, results[i], layouts[i], call.device, given);
  }
  if (!outline || DryRun::active()) return true;
  for (int operand : outline->written) at::assert_no_internal_overlap(call.tensors[operand]);
  count_call(overload);
  submit(call, std::move(outline), results);
  return true;
}

bool run_composite(const Overload& overload, const Stack& given, Stack& stack, Results& results) {
  if (!overload.definition->composite || !overload.definition->composite(stack)) return false;
  at::AutoDispatchBelowADInplaceOrView no_autograd;
  for (size_t i = 0; i < results.size(); ++i) {
    const at::Tensor& value = stack[i].toTensor();
    Layout layout{{value.scalar_type()}, at::DimVector(value.sizes()), at::DimVector(value.strides())};
    fit_destination(overload, results[i], layout, value.get_device(), given);
    results[i].copy_(value);
  }
  Lock lock;
  count_call(overload);
  return true;
}

}  // namespace

void call(const Overload& overload, const c10::OperatorHandle& op, Stack& stack) {
  const c10::FunctionSchema& schema = op.schema();
  if (DryRun::active() && schema.is_mutable()) return finish(schema, stack, {});
  warn_if_untraced();
  if (is_traced_by_its_parts(op)) return op.callBoxedForDispatchKey(kDecomposition, stack);
  if (join_in_groups(op, stack)) return;
  if (overload.form != Form::InPlace) overload.overlap.check(stack);  // A wrong shape is told of first.
  if (overload.overlap.write_expanded(op, stack)) return;
  Results results = destinations(overload, schema, stack);
  Stack arguments = definition_arguments(overload, schema, stack, results);
  bool is_composite = overload.definition->lowering < 0 || !record_call(overload, stack, arguments, results);
  if (is_composite && !run_composite(overload, stack, arguments, results)) return fall_back(op, &stack);
  if (is_composite && overload.form == Form::Direct) {
    torch::jit::drop(stack, schema.arguments().size());
    std::ranges::move(arguments, std::back_inserter(stack));
  } else {
    finish(schema, stack, overload.form == Form::Direct ? std::move(results) : Results());
  }
}

}  // namespace torch_ort
