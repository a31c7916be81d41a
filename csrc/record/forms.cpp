#include "record/forms.h"

#include <ATen/MemoryOverlap.h>
#include <ATen/native/Resize.h>

#include "record/operands.h"

namespace torch_ort {

using torch::jit::Stack;

Results destinations(const Overload& overload, const c10::FunctionSchema& schema, const Stack& stack) {
  Results results;
  if (overload.form == Form::InPlace) {
    results.push_back(torch::jit::peek(stack, 0, schema.arguments().size()).toTensor());
  } else if (overload.form == Form::Out) {
    for (const c10::IValue& out : torch::jit::last(stack, schema.returns().size()))
      results.push_back(out.toTensor());
  }
  return results;
}

Stack definition_arguments(const Overload& overload, const c10::FunctionSchema& schema, const Stack& stack,
                           const Results& destinations) {
  auto given = torch::jit::last(stack, schema.arguments().size());
  if (overload.form != Form::Out) return given.vec();
  Stack arguments;
  for (int source : overload.sources) {
    const std::string& name = overload.definition->op.schema().arguments()[arguments.size()].name();
    c10::IValue& argument = arguments.emplace_back(source < 0 ? c10::IValue() : given[source]);
    if (argument.isNone() && name == "dtype") argument = destinations[0].scalar_type();
    if (argument.isNone() && name == "device") argument = destinations[0].device();
  }
  return arguments;
}

void fit_destination(const Overload& overload, const at::Tensor& destination, const Layout& result,
                     c10::DeviceIndex device, const Stack& given) {
  const Definition& definition = *overload.definition;
  check_same_device(overload.name, {kOrt, device}, destination);
  c10::ScalarType from = result.type.dtype, to = destination.scalar_type();
  if (definition.elementwise || definition.op.hasTag(at::Tag::pointwise) || overload.form == Form::InPlace) {
    TORCH_CHECK(c10::canCast(from, to), "result type ", from, " can't be cast to the desired output type ",
                to);
  } else {
    TORCH_CHECK(from == to, overload.name, ": Expected out tensor to have dtype ", from, ", but got ", to,
                " instead");
  }
  if (overload.form == Form::InPlace) {
    TORCH_CHECK(destination.sizes().equals(result.sizes), "output with shape ", destination.sizes(),
                " doesn't match the broadcast shape ", at::IntArrayRef(result.sizes));
    overload.overlap.check(given);
  } else if (!destination.sizes().equals(result.sizes)) {
    if (overload.overlap.checks_operands()) at::assert_no_internal_overlap(destination);
    at::native::resize_output(destination, result.sizes);
    destination.unsafeGetTensorImpl()->set_sizes_and_strides(at::IntArrayRef(result.sizes), result.strides);
    overload.overlap.check(given);
  }
  at::assert_no_internal_overlap(destination);
}

void finish(const c10::FunctionSchema& schema, Stack& stack, Results fresh) {
  const auto& arguments = schema.arguments();
  size_t first = stack.size() - arguments.size();
  c10::SmallVector<c10::IValue, 3> returned;
  auto* next = fresh.begin();
  for (const c10::Argument& result : schema.returns()) {
    if (is_alias(result)) {
      auto aliased = std::ranges::find_if(arguments, [&](const c10::Argument& argument) {
        return is_alias(argument) && argument.alias_info()->beforeSets() == result.alias_info()->beforeSets();
      });
      returned.push_back(stack[first + (aliased - arguments.begin())]);
    } else if (result.type()->kind() == c10::TypeKind::ListType) {
      returned.emplace_back(std::vector<at::Tensor>(std::exchange(next, fresh.end()), fresh.end()));
    } else {
      returned.emplace_back(next == fresh.end() ? at::Tensor() : std::move(*next++));
    }
  }
  stack.resize(first);
  std::ranges::move(returned, std::back_inserter(stack));
}

}  // namespace torch_ort
