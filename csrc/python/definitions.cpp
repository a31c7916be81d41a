// Defining ops from Python.
#include <torch/csrc/DynamicTypes.h>
#include <torch/csrc/jit/python/pybind_utils.h>

#include "python/bindings.h"
#include "python/in_compiler.h"
#include "record/definition.h"
#include "record/sparse.h"

namespace torch_ort {
namespace {

using Names = std::vector<std::string>;

c10::OperatorHandle find_op(const std::string& name, const std::string& overload) {
  return c10::Dispatcher::singleton().findSchemaOrThrow(name.c_str(), overload.c_str());
}

std::vector<bool> flags_for(const c10::OperatorHandle& op, const Names& names) {
  std::vector<bool> flags;
  for (const auto& argument : op.schema().arguments())
    flags.push_back(std::ranges::count(names, argument.name()) > 0);
  return flags;
}

void register_lowering(const std::string& name, const std::string& overload, int lowering, bool elementwise,
                       std::optional<bool> meta, const Names& fits, const Names& host) {
  auto op = find_op(name, overload);
  bool is_structured = op.hasKernelForDispatchKey(c10::DispatchKey::CompositeExplicitAutogradNonFunctional) &&
                       op.hasKernelForDispatchKey(c10::DispatchKey::CPU) && !op.schema().is_mutable();
  Shapes shapes = is_structured ? Shapes::Structured : Shapes::Meta;
  if (!meta.value_or(is_structured || !elementwise)) shapes = Shapes::Lowering;
  define({op, lowering, elementwise, shapes, flags_for(op, fits), flags_for(op, host)});
}

// A boxed call carries dtypes, layouts and memory formats as integers.
py::object to_python(const c10::IValue& value, const c10::Argument& argument) {
  switch (value.isInt() ? real_kind(argument) : c10::TypeKind::AnyType) {
    case c10::TypeKind::ScalarTypeType:
      return py::cast(value.toScalarType());
    case c10::TypeKind::MemoryFormatType:
      return py::cast(value.toMemoryFormat());
    case c10::TypeKind::LayoutType:
      return py::reinterpret_borrow<py::object>(
          reinterpret_cast<PyObject*>(torch::getTHPLayout(value.toLayout())));
    default:
      return torch::jit::toPyObject(value);
  }
}

auto as_composite(const c10::OperatorHandle& op, py::object function) {
  return [op, held = hold(std::move(function))](torch::jit::Stack& stack) {
    py::gil_scoped_acquire gil;
    const WithoutDynamo without_dynamo;
    const c10::FunctionSchema& schema = op.schema();
    py::list args;
    py::dict kwargs;
    for (size_t i = 0; i < stack.size(); ++i) {
      const c10::Argument& argument = schema.arguments()[i];
      if (argument.kwarg_only()) {
        kwargs[argument.name().c_str()] = to_python(stack[i], argument);
      } else {
        args.append(to_python(stack[i], argument));
      }
    }
    py::object result = (*held)(*args, **kwargs);
    if (result.ptr() == Py_NotImplemented) return false;
    stack.clear();
    for (size_t i = 0, count = schema.returns().size(); i < count; ++i) {
      py::object item = count == 1 ? result : result[py::int_(i)];
      stack.push_back(item.is_none() ? at::Tensor() : torch::jit::toIValue(item, schema.returns()[i].type()));
    }
    return true;
  };
}

void register_composite(const std::string& name, const std::string& overload, py::object function) {
  const auto op = find_op(name, overload);
  define({.op = op, .composite = as_composite(op, std::move(function))});
}

void register_sparse(const std::string& name, const std::string& overload, py::object function) {
  const auto op = find_op(name, overload);
  define_sparse(op, as_composite(op, std::move(function)));
}

}  // namespace

void bind_definitions(py::module_& m) {
  m.def("register_lowering", register_lowering);
  m.def("register_composite", register_composite);
  m.def("register_sparse", register_sparse);
}

}  // namespace torch_ort
