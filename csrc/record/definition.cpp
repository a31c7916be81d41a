#include "record/definition.h"

#include <torch/library.h>

#include <map>

#include "record/call.h"
#include "runtime/lock.h"
#include "runtime/stats.h"

namespace torch_ort {
namespace {

using c10::DispatchKey;

struct Kernel final : c10::OperatorKernel {
  explicit Kernel(const Overload& overload) : overload(overload) {}
  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet, torch::jit::Stack* stack) {
    call(overload, op, *stack);
  }
  const Overload& overload;
};

void serve(const c10::OperatorHandle& op, Definition* definition, Form form, std::vector<int> sources = {}) {
  static auto& overloads = *new std::map<std::string, Overload>;
  static auto& libraries = *new std::map<std::string, torch::Library>;
  std::string name = name_of(op);
  Overload overload{
      definition, form, name, std::move(sources), &stats().ops[name], {op, definition->elementwise}};
  if (auto found = overloads.find(name); found != overloads.end()) {
    // A definition of its own takes the place of a derived form.
    if (form == Form::Direct) found->second = std::move(overload);
    return;
  }
  std::string space(*op.operator_name().getNamespace());
  auto library =
      libraries.try_emplace(space, torch::Library::IMPL, space, DispatchKey::PrivateUse1, __FILE__, __LINE__);
  auto kernel = std::make_unique<Kernel>(overloads.emplace(name, std::move(overload)).first->second);
  library.first->second.impl(name.c_str(), torch::CppFunction::makeFromBoxedFunctor(std::move(kernel)));
}

// A kernel for such an op would hide the ops that autograd differentiates it by.
bool is_implicit(const c10::OperatorHandle& op) {
  return op.hasKernelForDispatchKey(DispatchKey::CompositeImplicitAutograd) &&
         !op.hasKernelForDispatchKey(DispatchKey::CPU);
}

std::vector<c10::OperatorHandle> overloads_named(const std::string& name) {
  static const auto& aten = *[] {
    auto* names = new std::multimap<std::string, std::string>;
    for (auto& op : c10::Dispatcher::singleton().getAllOpNames()) names->emplace(op.name, op.overload_name);
    return names;
  }();
  std::vector<c10::OperatorHandle> found;
  for (auto [at, end] = aten.equal_range(name); at != end; ++at) {
    auto op = c10::Dispatcher::singleton().findSchema({at->first, at->second});
    if (op && !is_implicit(*op)) found.push_back(*op);
  }
  return found;
}

bool same_type(const c10::Argument& a, const c10::Argument& b) { return *a.type() == *b.type(); }

// Where each argument of `functional` is among those of `form`, if that is its `out=` form.
std::optional<std::vector<int>> match_out(const c10::FunctionSchema& functional,
                                          const c10::FunctionSchema& form) {
  const auto& arguments = form.arguments();
  size_t outs = std::ranges::count_if(arguments, [](const auto& a) { return a.is_out(); });
  if (outs == 0 || outs != functional.returns().size() || outs != form.returns().size()) return std::nullopt;
  if (arguments.back().type()->kind() != c10::TypeKind::TensorType) return std::nullopt;
  std::vector<int> sources;
  size_t next = 0;
  for (const auto& wanted : functional.arguments()) {
    const std::string& name = wanted.name();
    if (next < arguments.size() - outs && same_type(wanted, arguments[next]) &&
        name == arguments[next].name()) {
      sources.push_back(next++);
    } else if (name == "dtype" || name == "layout" || name == "device" || name == "pin_memory") {
      sources.push_back(-1);
    } else {
      return std::nullopt;
    }
  }
  return next == arguments.size() - outs ? std::optional(sources) : std::nullopt;
}

}  // namespace

std::string name_of(const c10::OperatorHandle& op) { return c10::toString(op.operator_name()); }

std::string family_of(const c10::FunctionSchema& schema) {
  std::string name = schema.name().substr(schema.name().find("::") + 2);
  if (name.ends_with('_')) name.pop_back();
  return name;
}

void define(Definition given) {
  Lock lock;
  const c10::FunctionSchema& schema = given.op.schema();
  TORCH_CHECK(!is_implicit(given.op), name_of(given.op),
              " is composed of other ops before it reaches a device; define those instead.");
  static auto& definitions = *new std::map<std::string, Definition>;
  auto [entry, is_new] = definitions.try_emplace(name_of(given.op), given);
  Definition* definition = &entry->second;
  if (!is_new) {
    TORCH_CHECK(given.composite && !definition->composite, entry->first, " is already defined on ort.");
    definition->composite = std::move(given.composite);
    return;
  }
  serve(definition->op, definition, Form::Direct);
  if (schema.is_mutable()) return;
  for (const auto& op : overloads_named(schema.name() + "_")) {
    if (schema.returns().size() == 1 &&
        std::ranges::equal(schema.arguments(), op.schema().arguments(), same_type)) {
      serve(op, definition, Form::InPlace);
    }
  }
  for (const auto& op : overloads_named(schema.name())) {
    if (auto sources = match_out(schema, op.schema())) serve(op, definition, Form::Out, *sources);
  }
}

}  // namespace torch_ort
