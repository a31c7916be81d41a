// The calls to torch_ort.compiler, and what it reads from the answers.
#include "execute/compiler.h"

#include <bit>

#include "execute/allowance.h"
#include "execute/flush.h"
#include "kernels/elementwise.h"
#include "python/bindings.h"
#include "python/in_compiler.h"
#include "python/records.h"
#include "record/queue.h"

namespace torch_ort {
namespace {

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
      {"checks", Port::Kind::Checks}, {"codes", Port::Kind::Codes},     {"room", Port::Kind::Room},
      {"grown", Port::Kind::Grown}};
  return {kinds.at(field<std::string>(port, "kind")),
          field<std::string>(port, "name"),
          field<c10::ScalarType>(port, "dtype"),
          field<std::vector<int>>(port, "shape"),
          field<bool>(port, "on_host"),
          field<int>(port, "slot"),
          field<int>(port, "offset"),
          field<std::vector<int>>(port, "numbers"),
          field<std::vector<bool>>(port, "are_floats"),
          field<int>(port, "partner")};
}

// As a C++ exception, which unlike a Python one can be thrown again at each read.
std::exception_ptr read_error(py::handle type, const std::string& message) {
  if (type.ptr() == PyExc_IndexError) return std::make_exception_ptr(c10::IndexError(message));
  if (type.ptr() == PyExc_ValueError) return std::make_exception_ptr(c10::ValueError(message));
  return std::make_exception_ptr(c10::Error(message));
}

// A function that gives the bytes of `buffer` while an executable is compiled, with no copy if they are at
// hand.
py::cpp_function reader_of(Buffer& buffer) {
  return py::cpp_function([&buffer]() -> py::object {
    Lock lock;
    const Block& block = buffer.contents();
    if (block.memory().is_host()) return py::memoryview::from_memory(block.data(), buffer.nbytes, true);
    return py::bytes(copy_to(Memory::host(), block, buffer.nbytes).data(), buffer.nbytes);
  });
}

template <class... Arguments>
py::object call_python(const char* function, Arguments&&... arguments) {
  return py::module_::import("torch_ort.compiler").attr(function)(std::forward<Arguments>(arguments)...);
}

// Runs Python on behalf of a flush, which must tell a failure from an interruption.
template <class Function>
auto in_flush(const Function& function) {
  InCompiler in_compiler;
  try {
    return function();
  } catch (const py::error_already_set& error) {
    // A timeout may come as any type, from a signal's handler or from another thread, and the second leaves
    // no frame in the traceback. All that sets it apart from a failure is that a failure happens again.
    if (error.matches(PyExc_Exception)) function();
    throw Interrupted{std::current_exception()};
  }
}

// The bytes of a buffer, or None if it has never held any.
py::object contents_of(Buffer& buffer) {
  Lock lock;
  if (!buffer.has_memory()) return py::none();
  return py::bytes(copy_to(Memory::host(), buffer.contents(), buffer.nbytes).data(), buffer.nbytes);
}

void run_signal_handlers() {
  Unlocked unlocked;
  py::gil_scoped_acquire gil;
  if (PyErr_CheckSignals() != 0) throw Interrupted{std::make_exception_ptr(py::error_already_set())};
}

std::vector<Kind> ask_for_kinds(int lowering) {
  InCompiler in_compiler;
  std::vector<Kind> kinds;
  for (const auto& kind : call_python("parameter_kinds", lowering).cast<std::vector<std::string>>()) {
    kinds.push_back(kind == "plain" ? Kind::Plain : kind == "Int" ? Kind::Int : Kind::Number);
  }
  return kinds;
}

Outline ask_for_outline(const Signature& signature, const TensorTypes& meta_types, Words numbers) {
  ++stats().lowerings;
  InCompiler in_compiler;
  py::object answer = call_python("compile_outline", description_of(signature, meta_types),
                                  std::vector(numbers.begin(), numbers.end()));
  Outline outline{read_formulas(answer.attr("code")),
                  meta_types,
                  {},
                  field<std::vector<int>>(answer, "written"),
                  field<bool>(answer, "falls_back"),
                  field<bool>(answer, "can_fail"),
                  field<bool>(answer, "is_random"),
                  Role{field<int>(answer, "role")}};
  for (py::handle result : answer.attr("results")) {
    auto& [dtype, sizes, strides] = outline.results.emplace_back();
    if (result.is_none()) continue;
    std::tie(dtype, sizes, strides) =
        result.cast<std::tuple<c10::ScalarType, std::vector<int>, std::vector<int>>>();
  }
  return outline;
}

Plan ask_for_plan(const Batch& batch, const std::shared_ptr<Provider>& provider, const Request& request) {
  stats().lowerings += batch.records.size();
  return in_flush([&] {
    py::dict constants;
    for (int slot : request.frozen) constants[py::int_(slot)] = reader_of(*batch.slots[slot]);
    py::object answer = call_python("compile_plan", recording_of(batch), provider, constants,
                                    static_cast<int>(request.sizes), request.built);
    Plan plan{read_formulas(answer.attr("code"))};
    for (py::handle port : answer.attr("ports")) plan.ports.push_back(read_port(port));
    for (py::handle model : answer.attr("models")) {
      plan.models.push_back(
          {field<std::string>(model, "onnx"), field<bool>(model, "on_cpu"),
           field<std::vector<int>>(model, "inputs"), field<std::vector<int>>(model, "outputs"),
           field<std::vector<int>>(model, "constants"), field<std::vector<std::string>>(model, "optimizers"),
           field<std::string>(model, "kernel_domain"), field<Options>(model, "options")});
    }
    plan.weights = field<std::vector<int>>(answer, "weights");
    plan.may_need_fixed_sizes = field<bool>(answer, "may_need_fixed_sizes");
    plan.has_fixed_sizes = field<bool>(answer, "has_fixed_sizes");
    plan.needs_fixed_sizes = field<bool>(answer, "needs_fixed_sizes");
    plan.gains_by_fixed_sizes = field<bool>(answer, "gains_by_fixed_sizes");
    plan.may_leave_to_cpu = field<bool>(answer, "may_leave_to_cpu");
    plan.may_use_openmp = field<bool>(answer, "may_use_openmp");
    plan.objection = field<std::string>(answer, "objection");
    return plan;
  });
}

std::string ask_for_review(const std::shared_ptr<Provider>& provider, const std::pair<Counts, Counts>& nodes,
                           const std::string& objection, const std::string& log) {
  return in_flush(
      [&] { return call_python("review", provider, nodes, objection, py::bytes(log)).cast<std::string>(); });
}

std::exception_ptr ask_for_error(const Batch& batch, int check) {
  return in_flush([&] {
    py::cpp_function contents([&](int slot) { return contents_of(*batch.slots[slot]); });
    py::tuple error = call_python("diagnose", recording_of(batch), check, contents);
    return read_error(error[0], error[1].cast<std::string>());
  });
}

void observe(py::object callback, bool with_contents, bool keeps_flushes_whole) {
  if (callback.is_none()) return set_observer(nullptr, false);
  set_observer(
      [held = hold(callback), with_contents](int64_t flush, const char* reason, const Batch& batch,
                                             const Choice& choice) {
        in_flush([&] {
          py::list contents;
          for (Buffer* buffer : batch.slots)
            contents.append(with_contents ? contents_of(*buffer) : py::none());
          (*held)(flush, reason, recording_of(batch), choice.is_new, choice.is_frozen,
                  choice.run->executable().nodes(), contents);
        });
      },
      keeps_flushes_whole);
}

// For tests: whether the guards of `code` hold for `words`, and its registers.
std::pair<bool, std::vector<int64_t>> evaluate_formulas(py::handle code, const std::vector<int64_t>& words) {
  c10::SmallVector<int64_t, 0> registers;
  bool holds = read_formulas(code).evaluate(words, registers);
  return {holds, {registers.begin(), registers.end()}};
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

void bind_compiler(py::module_& m) {
  WithoutDynamo::find_hook();
  check_signals = run_signal_handlers;
  parameter_kinds = ask_for_kinds;
  compile_outline = ask_for_outline;
  compile_plan = ask_for_plan;
  review_nodes = ask_for_review;
  diagnose = ask_for_error;
  py::module_::import("os").attr("register_at_fork")(py::arg("after_in_child") =
                                                         py::cpp_function(InCompiler::forget_other_threads));

  m.def("as_float", [](int64_t bits) { return std::bit_cast<double>(bits); });
  m.def("pack_numbers", pack_numbers);
  m.def("evaluate_formulas", evaluate_formulas);
  m.def("observe", observe);
  m.def("renew_allowance", [] {
    Lock lock;
    renew_allowance();
  });
#define X(name) #name,
  m.def("elementwise_opcodes", [] { return std::vector<std::string>{TORCH_ORT_OPCODES(X)}; });
#undef X
}

}  // namespace torch_ort
