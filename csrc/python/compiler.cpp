// The dispatcher's calls to torch_ort.compiler, and what it reads from the answers.
#include "dispatch/compiler.h"

#include <c10/util/ScopeExit.h>

#include <bit>

#include "dispatch/queue.h"
#include "kernels/elementwise.h"
#include "python/bindings.h"

namespace torch_ort {
namespace {

constexpr int kFramesToCompile = 1000;

py::object to_python(const c10::IValue& x) {
  if (x.isList() || x.isTuple()) {
    py::list items;
    for (const auto& item : x.isList() ? x.toListRef() : x.toTupleRef().elements().asArrayRef())
      items.append(to_python(item));
    return x.isList() ? py::object(items) : py::tuple(items);
  }
  if (x.isString()) return py::str(x.toStringRef());
  if (x.isBool()) return py::bool_(x.toBool());
  if (x.isInt()) return py::int_(x.toInt());
  return x.isDouble() ? py::object(py::float_(x.toDouble())) : py::none();
}

py::list to_python(const TensorTypes& types) {
  py::list list;
  for (TensorType type : types) {
    list.append(type ? py::object(py::make_tuple(static_cast<int>(type.dtype), int{type.rank})) : py::none());
  }
  return list;
}

py::tuple describe(const Signature& signature, const TensorTypes& meta_types) {
  py::list arguments;
  for (const c10::IValue& argument : signature.arguments) arguments.append(to_python(argument));
  return py::make_tuple(signature.definition->lowering, name_of(signature.definition->op),
                        signature.default_dtype, arguments, to_python(meta_types), signature.may_approximate);
}

std::vector<int64_t> to_vector(Words words) { return {words.begin(), words.end()}; }

py::tuple describe(const Batch& batch) {
  py::list records;
  const int64_t* key = batch.key.data();
  for (const Record& record : batch.records) {
    key += 2 + record.destinations.size();
    records.append(py::make_tuple(describe(*record.signature, record.rule->meta_types),
                                  to_python(record.destinations), to_vector({key, record.buffers.size()})));
    key += record.buffers.size();
  }
  return py::make_tuple(records, to_vector(batch.alive()), to_vector(batch.numbers()));
}

template <class T>
T field(py::handle object, const char* name) {
  return object.attr(name).cast<T>();
}

int64_t bits_of(py::handle number) {
  if (py::isinstance<py::float_>(number)) return std::bit_cast<int64_t>(number.cast<double>());
  return static_cast<int64_t>(PyLong_AsUnsignedLongLongMask(number.ptr()));
}

Formulas read_formulas(py::handle code) {
  Formulas formulas;
  for (py::handle instruction : code.attr("instructions")) {
    auto [op, a, b, c] = instruction.cast<std::tuple<std::string, py::object, int, int>>();
    formulas.add(op, bits_of(a), b, c);
  }
  for (py::handle guard : code.attr("guards")) formulas.add_guard(guard.cast<int>());
  return formulas;
}

Port read_port(py::handle port) {
  static const std::map<std::string, Port::Kind> kinds = {
      {"read", Port::Kind::Read},     {"numbers", Port::Kind::Numbers}, {"whole", Port::Kind::Whole},
      {"update", Port::Kind::Update}, {"patch", Port::Kind::Patch},     {"temporary", Port::Kind::Temporary},
      {"checks", Port::Kind::Checks}};
  return {kinds.at(field<std::string>(port, "kind")),
          field<std::string>(port, "name"),
          field<c10::ScalarType>(port, "dtype"),
          field<std::vector<int>>(port, "shape"),
          field<bool>(port, "on_host"),
          field<int>(port, "slot"),
          field<int>(port, "offset"),
          field<std::vector<int>>(port, "numbers"),
          field<std::vector<bool>>(port, "are_floats")};
}

// As a C++ exception, which unlike a Python one can be thrown again at each read.
std::exception_ptr read_error(py::handle type, const std::string& message) {
  if (type.ptr() == PyExc_IndexError) return std::make_exception_ptr(c10::IndexError(message));
  if (type.ptr() == PyExc_ValueError) return std::make_exception_ptr(c10::ValueError(message));
  return std::make_exception_ptr(c10::Error(message));
}

// A function that gives the bytes of `buffer` while a program is compiled, with no copy if they are at hand.
py::cpp_function reader_of(Buffer& buffer) {
  return py::cpp_function([&buffer]() -> py::object {
    const Block& block = buffer.contents();
    if (block.memory().is_host()) return py::memoryview::from_memory(block.data(), buffer.nbytes, true);
    return py::bytes(copy_to(Memory::host(), block, buffer.nbytes).data(), buffer.nbytes);
  });
}

template <class... Arguments>
py::object call_python(const char* function, Arguments&&... arguments) {
  // A finalizer that the collector ran here could use the device in the middle of a flush.
  auto collect_again = c10::make_scope_exit([was_on = PyGC_Disable()] {
    if (was_on) PyGC_Enable();
  });
  // A read that works on cpu must work here, however deep the program's own calls go.
  int limit = Py_GetRecursionLimit();
  Py_SetRecursionLimit(std::min(limit, INT_MAX - kFramesToCompile) + kFramesToCompile);
  auto restore_limit = c10::make_scope_exit([&] { Py_SetRecursionLimit(limit); });
  return py::module_::import("torch_ort.compiler").attr(function)(std::forward<Arguments>(arguments)...);
}

// Runs Python on behalf of a flush, which must tell a failure from an interruption.
template <class Function>
auto in_flush(const Function& function) {
  py::gil_scoped_acquire gil;
  try {
    return function();
  } catch (const py::error_already_set& error) {
    // A signal handler may raise any type, such as TimeoutError. Only a failure happens a second time.
    if (error.matches(PyExc_Exception)) function();
    throw Interrupted{std::current_exception()};
  }
}

// The bytes of a buffer, or None if it has never held any.
py::object contents_of(const Buffer& buffer) {
  if (!buffer.block) return py::none();
  return py::bytes(copy_to(Memory::host(), buffer.block, buffer.nbytes).data(), buffer.nbytes);
}

struct PythonCompiler final : Compiler {
  void check_signals() override {
    py::gil_scoped_acquire gil;
    if (PyErr_CheckSignals() != 0) throw Interrupted{std::make_exception_ptr(py::error_already_set())};
  }
  std::vector<Kind> parameter_kinds(int lowering) override {
    py::gil_scoped_acquire gil;
    std::vector<Kind> kinds;
    for (const auto& kind : call_python("parameter_kinds", lowering).cast<std::vector<std::string>>()) {
      kinds.push_back(kind == "plain" ? Kind::Plain : kind == "Int" ? Kind::Int : Kind::Number);
    }
    return kinds;
  }

  Rule compile_rule(const Signature& signature, const TensorTypes& meta_types, Words numbers) override {
    ++stats().lowerings;
    py::gil_scoped_acquire gil;
    py::object answer = call_python("compile_rule", describe(signature, meta_types), to_vector(numbers));
    Rule rule{read_formulas(answer.attr("code")),
              meta_types,
              {},
              field<std::vector<int>>(answer, "written"),
              field<bool>(answer, "falls_back"),
              field<bool>(answer, "can_fail"),
              field<bool>(answer, "is_random")};
    for (py::handle result : answer.attr("results")) {
      auto& [dtype, sizes, strides] = rule.results.emplace_back();
      if (result.is_none()) continue;
      std::tie(dtype, sizes, strides) =
          result.cast<std::tuple<c10::ScalarType, std::vector<int>, std::vector<int>>>();
    }
    return rule;
  }

  Program::Plan compile_program(const Batch& batch, const std::shared_ptr<Provider>& provider,
                                const std::vector<int>& frozen, bool fixed) override {
    stats().lowerings += batch.records.size();
    return in_flush([&] {
      py::dict constants;
      for (int slot : frozen) constants[py::int_(slot)] = reader_of(*batch.slots[slot]);
      py::object answer = call_python("compile_program", describe(batch), provider, constants, fixed);
      Program::Plan plan{read_formulas(answer.attr("code"))};
      for (py::handle port : answer.attr("ports")) plan.ports.push_back(read_port(port));
      for (py::handle model : answer.attr("models")) {
        plan.models.push_back({field<std::string>(model, "onnx"), field<bool>(model, "on_cpu"),
                               field<std::vector<int>>(model, "inputs"),
                               field<std::vector<int>>(model, "outputs"),
                               field<std::vector<int>>(model, "constants")});
      }
      plan.weights = field<std::vector<int>>(answer, "weights");
      return plan;
    });
  }

  std::exception_ptr diagnose(const Batch& batch, const Provider& provider, int check) override {
    return in_flush([&] {
      py::cpp_function contents([&](int slot) { return contents_of(*batch.slots[slot]); });
      py::tuple error = call_python("diagnose", describe(batch), provider.is_cpu(), check, contents);
      return read_error(error[0], error[1].cast<std::string>());
    });
  }
};

void observe(py::object callback, bool with_contents) {
  if (callback.is_none()) return set_observer(nullptr);
  set_observer([held = hold(callback), with_contents](int64_t flush, const char* reason, const Batch& batch,
                                                      const Choice& choice) {
    in_flush([&] {
      py::list contents;
      for (Buffer* buffer : batch.slots) contents.append(with_contents ? contents_of(*buffer) : py::none());
      (*held)(flush, reason, describe(batch), choice.is_new, choice.is_frozen, choice.program->nodes(),
              contents);
    });
  });
}

py::bytes pack_numbers(const py::sequence& numbers, c10::ScalarType dtype) {
  size_t itemsize = c10::elementSize(dtype);
  std::vector<int64_t> data(numbers.size());
  auto* element = reinterpret_cast<char*>(data.data());
  for (py::handle number : numbers) {
    store_number(element, dtype, bits_of(number), py::isinstance<py::float_>(number));
    element += itemsize;
  }
  return {reinterpret_cast<char*>(data.data()), numbers.size() * itemsize};
}

}  // namespace

Compiler& compiler() {
  static auto* instance = new PythonCompiler;
  return *instance;
}

void bind_compiler(py::module_& m) {
  m.def("dtype", [](int code) { return static_cast<c10::ScalarType>(code); });
  m.def("as_float", [](int64_t bits) { return std::bit_cast<double>(bits); });
  m.def("pack_numbers", pack_numbers);
  m.def("observe", observe);
#define X(name) #name,
  m.def("elementwise_opcodes", [] { return std::vector<std::string>{TORCH_ORT_OPCODES(X)}; });
#undef X
}

}  // namespace torch_ort
