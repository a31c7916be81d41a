#include "dispatch/call.h"

#include <ATen/EmptyTensor.h>
#include <ATen/MemoryOverlap.h>
#include <ATen/TracerMode.h>
#include <ATen/core/LegacyTypeDispatch.h>
#include <c10/core/AutogradState.h>
#include <torch/csrc/autograd/graph_task.h>

#include "device/generator.h"
#include "device/tensors.h"
#include "dispatch/compiler.h"
#include "dispatch/fallback.h"
#include "dispatch/forms.h"
#include "dispatch/queue.h"
#include "dispatch/shapes.h"
#include "runtime/lock.h"
#include "runtime/types.h"

namespace torch_ort {
namespace {

using torch::jit::Stack;

constexpr size_t kMostRules = 64;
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

// A rule whose guards hold, with its formulas evaluated.
std::shared_ptr<Rule> find_rule(Signature& signature, const TensorTypes& meta_types, Words numbers) {
  for (const auto& rule : signature.rules) {
    if (rule->meta_types == meta_types && rule->formulas.evaluate(numbers)) return rule;
  }
  auto rule = std::make_shared<Rule>(compiler().compile_rule(signature, meta_types, numbers));
  TORCH_INTERNAL_ASSERT(rule->formulas.evaluate(numbers), name_of(signature.definition->op),
                        " fails its own guards");
  if (signature.rules.size() == kMostRules) signature.rules.pop_back();
  signature.rules.insert(signature.rules.begin(), rule);
  return rule;
}

Layouts layouts_from(const Rule& rule) {
  Layouts layouts;
  for (const Rule::Result& result : rule.results) {
    Layout& layout = layouts.emplace_back(Layout{{result.dtype, static_cast<int8_t>(result.sizes.size())}});
    for (int size : result.sizes) layout.sizes.push_back(rule.formulas[size]);
    for (int stride : result.strides) layout.strides.push_back(rule.formulas[stride]);
  }
  return layouts;
}

bool all_empty(const Layouts& layouts) {
  return !layouts.empty() && std::ranges::all_of(layouts, [](const Layout& layout) {
    return layout.type && std::ranges::count(layout.sizes, 0) > 0;
  });
}

// A graph reads a storage as one dtype, so a view as another has to wait for what is queued.
void watch(const at::Tensor& tensor, Buffer& buffer) {
  size_t end = at::detail::computeStorageNbytes(tensor.sizes(), tensor.strides(), tensor.itemsize(),
                                                tensor.storage_offset());
  TORCH_CHECK(end <= buffer.nbytes, "A tensor needs ", end, " bytes of a storage that was resized to ",
              buffer.nbytes, ".");
  if (buffer.queued_as != c10::ScalarType::Undefined && buffer.queued_as != tensor.scalar_type()) {
    flush(buffer.device, "view as another dtype");
  }
}

void submit(Arguments& call, std::shared_ptr<Rule> rule, const Results& results) {
  if (rule->is_random) call.numbers[0] = draw_key(call.generator.value_or(default_generator(call.device)));
  Record record{call.signature, std::move(rule), {}, {}, call.tensors.size(), std::move(call.numbers)};
  for (int operand : record.rule->written) record.written_bytes += call.tensors[operand].nbytes();
  for (const at::Tensor& result : results) {
    record.destinations.emplace_back();
    if (!result.defined()) continue;
    record.destinations.back() = {result.scalar_type(), static_cast<int8_t>(result.dim())};
    append_layout(record.numbers, result);
    call.tensors.push_back(result);
    record.written_bytes += result.nbytes();
  }
  if (record.written_bytes == 0 && !record.rule->can_fail) return;
  for (const at::Tensor& tensor : call.tensors) {
    Buffer& buffer = buffer_of(tensor.storage());
    watch(tensor, buffer);
    record.buffers.push_back(BufferPtr::unsafe_reclaim_from_nonowning(&buffer));
  }
  for (size_t i = 0; i < call.tensors.size(); ++i) {
    // If this op sees a storage as two dtypes, the next one to use it must wait, whichever it sees.
    c10::ScalarType &seen = record.buffers[i]->queued_as, dtype = call.tensors[i].scalar_type();
    seen = seen == c10::ScalarType::Undefined || seen == dtype ? dtype : c10::ScalarType::NumOptions;
  }
  enqueue(call.device, std::move(record));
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

  std::shared_ptr<Rule> rule;
  Layouts own;
  if (!inferred || !all_empty(*inferred) || definition.op.schema().is_mutable()) {
    rule = find_rule(*call.signature, meta_types, call.numbers);
    if (rule->falls_back) return false;
    if (!inferred) own = layouts_from(*rule);
  }
  const Layouts& layouts = inferred ? *inferred : own;
  if (overload.form == Form::Direct) {
    for (size_t i = 0; i < layouts.size(); ++i) {
      const Layout& layout = layouts[i];
      bool wanted =
          layout.type &&
          (!rule || (i < rule->results.size() && rule->results[i].dtype != c10::ScalarType::Undefined));
      results.push_back(wanted ? make_tensor(call.device, layout.sizes, layout.strides, layout.type.dtype)
                               : at::Tensor());
    }
  } else {
    for (size_t i = 0; i < results.size(); ++i)
      fit_destination(overload, results[i], layouts[i], call.device, given);
  }
  if (!rule || DryRun::active()) return true;
  for (int operand : rule->written) at::assert_no_internal_overlap(call.tensors[operand]);
  ++*overload.calls;
  submit(call, std::move(rule), results);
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
  ++*overload.calls;
  return true;
}

}  // namespace

void call(const Overload& overload, const c10::OperatorHandle& op, Stack& stack) {
  const c10::FunctionSchema& schema = op.schema();
  if (DryRun::active() && schema.is_mutable()) return finish(schema, stack, {});
  warn_if_untraced();
  if (is_traced_by_its_parts(op)) return op.callBoxedForDispatchKey(kDecomposition, stack);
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
