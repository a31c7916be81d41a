// Tapes, for torch_ort/dynamo. A call's inputs and outputs are lists, in which tapes see only the tensors
// that are on the device.
#include <ATen/ops/empty.h>
#include <c10/util/ScopeExit.h>
#include <torch/csrc/autograd/function.h>

#include <bit>

#include "execute/playback.h"
#include "python/bindings.h"
#include "record/modes.h"
#include "runtime/lock.h"
#include "runtime/types.h"

namespace torch_ort {
namespace {

bool is_dense_on_device(const at::Tensor& tensor) {
  using enum c10::DispatchKey;
  constexpr c10::DispatchKeySet kUsual(
      {PrivateUse1, ADInplaceOrView, AutogradPrivateUse1, AutocastPrivateUse1});
  return tensor.is_privateuseone() && (tensor.key_set() | kUsual) == kUsual &&
         is_onnx_type(tensor.scalar_type()) && !tensor._fw_grad(0).defined();
}

bool is_taped(py::handle x) {
  return THPVariable_CheckExact(x.ptr()) && is_dense_on_device(THPVariable_Unpack(x.ptr()));
}

std::vector<at::Tensor> taped_among(const py::sequence& items) {
  std::vector<at::Tensor> tensors;
  tensors.reserve(items.size());
  for (py::handle x : items) {
    if (is_taped(x)) tensors.push_back(THPVariable_Unpack(x.ptr()));
  }
  return tensors;
}

// Whether something watches each op, or wants it run at once.
bool wants_each_op() {
  using enum c10::DispatchKey;
  constexpr c10::DispatchKeySet kWatchers(
      {Python, PreDispatch, Functionalize, FuncTorchDynamicLayerFrontMode, VmapMode, Tracer});
  return (c10::impl::tls_local_dispatch_key_set().included_ & kWatchers).raw_repr() != 0 ||
         modes().immediate > 0;
}

// The words of a number, a 0-dim CPU tensor or None. Returns false for anything else.
bool append_value(std::vector<int64_t>& words, py::handle x) {
  words.push_back(reinterpret_cast<int64_t>(Py_TYPE(x.ptr())));
  if (THPVariable_CheckExact(x.ptr())) {
    const at::Tensor& tensor = THPVariable_Unpack(x.ptr());
    if (!tensor.is_cpu() || tensor.dim() > 0 || tensor.requires_grad() ||
        !is_onnx_type(tensor.scalar_type()) || tensor.is_neg() || !tensor.has_storage())
      return false;
    words.push_back(static_cast<int64_t>(tensor.scalar_type()));
    std::memcpy(&words.emplace_back(), tensor.const_data_ptr(), tensor.itemsize());
  } else if (PyFloat_CheckExact(x.ptr())) {
    words.push_back(std::bit_cast<int64_t>(PyFloat_AS_DOUBLE(x.ptr())));
  } else if (PyLong_CheckExact(x.ptr()) || PyBool_Check(x.ptr())) {
    int overflow = 0;
    words.push_back(PyLong_AsLongLongAndOverflow(x.ptr(), &overflow));
    return !overflow;
  } else {
    return x.is_none();
  }
  return true;
}

// All that the records of a call depend on beyond Dynamo's guards, or None if no tape can stand for it.
py::object describe_inputs(const py::sequence& inputs) {
  if (wants_each_op()) return py::none();
  Lock lock;
  std::vector<int64_t> words{allowed_approximations(), c10::InferenceMode::is_enabled(),
                             static_cast<int64_t>(current_origin().thread), current_device()};
  words.reserve(12 * inputs.size() + 4);
  const uint64_t is_seen = next_mark();
  Numbers layout;
  for (py::handle x : inputs) {
    if (!is_taped(x)) {
      if (!append_value(words, x)) return py::none();
      continue;
    }
    const at::Tensor& tensor = THPVariable_Unpack(x.ptr());
    Buffer& buffer = buffer_of(tensor.storage());
    if (buffer.shared) return py::none();
    if (std::exchange(buffer.batch, is_seen) != is_seen) buffer.slot = words.size();
    layout.assign({buffer.slot, buffer.device, static_cast<int64_t>(buffer.nbytes),
                   TensorType{tensor.scalar_type(), static_cast<int8_t>(tensor.dim())}.word() << 2 |
                       tensor.requires_grad() << 1 | tensor.is_inference()});
    append_layout(layout, tensor);
    words.insert(words.end(), layout.begin(), layout.end());
  }
  return py::bytes(reinterpret_cast<const char*>(words.data()), words.size() * sizeof(int64_t));
}

// Calls `function`, which returns a list. Gives that, and the tape of the call if it has one.
py::tuple record_tape(const py::function& function, const py::sequence& inputs) {
  std::optional<Recorder> recorder;
  auto end = c10::make_scope_exit([&] {
    Lock lock;
    recorder.reset();
  });
  {
    Lock lock;
    recorder.emplace(taped_among(inputs));
  }
  const py::sequence outputs = function();
  Lock lock;
  std::optional<Tape> tape = recorder->finish(taped_among(outputs));
  return py::make_tuple(outputs, tape ? std::make_shared<Playback>(std::move(*tape)) : nullptr);
}

// In a backward pass: an empty tensor for each input of the running node, whose gradient goes where that
// input's does.
std::vector<at::Tensor> stand_ins_for_next_edges() {
  const auto node = torch::autograd::get_current_node();
  TORCH_CHECK(node, "No node of a backward pass is running.");
  std::vector<at::Tensor> stand_ins;
  for (const torch::autograd::Edge& edge : node->next_edges()) {
    stand_ins.push_back(at::empty({0}, at::kFloat));
    if (edge.is_valid()) torch::autograd::impl::set_gradient_edge(stand_ins.back(), edge);
  }
  return stand_ins;
}

}  // namespace

void bind_tapes(py::module_& m) {
  m.def("describe_inputs", describe_inputs);
  m.def("stand_ins_for_next_edges", stand_ins_for_next_edges);
  m.def("is_taped", is_taped);
  m.def("record_tape", record_tape);
  py::class_<Playback, std::shared_ptr<Playback>>(m, "Tape")
      .def("__len__", [](const Playback& tape) { return tape.records.size(); })
      .def("play", [](Playback& tape, const py::sequence& inputs) {
        const std::vector<at::Tensor> tensors = taped_among(inputs);
        Lock lock;
        return tape.play(tensors);
      });
}

}  // namespace torch_ort
