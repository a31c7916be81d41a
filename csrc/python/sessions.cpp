// Providers and sessions, for Python code that brings its own ONNX models.
#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>

#include "execute/binding.h"
#include "python/bindings.h"
#include "record/submit.h"
#include "runtime/optimizers.h"
#include "runtime/types.h"

namespace torch_ort {
namespace {

// Tensors by name. An output that ORT is to allocate is undefined.
using Feeds = std::vector<std::pair<std::string, at::Tensor>>;

Feeds feeds_of(const py::dict& tensors, bool are_outputs) {
  Feeds feeds;
  for (auto [name, tensor] : tensors)
    feeds.emplace_back(name.cast<std::string>(),
                       are_outputs && tensor.is_none() ? at::Tensor() : tensor.cast<at::Tensor>());
  return feeds;
}

// The contents of a model's external initializers, by the name of their file.
using Constants = std::map<std::string, std::string>;

Session::Settings with_constants(Session::Settings settings, Constants& constants) {
  for (auto& [name, bytes] : constants) {
    const auto count = static_cast<int64_t>(bytes.size());
    settings.constant_names.push_back(name);
    settings.constants.push_back(Ort::Value::CreateTensor(Memory::host().info(), bytes.data(), bytes.size(),
                                                          &count, 1, ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8));
  }
  return settings;
}

// A session that runs on whole tensors, on the CPU or the device.
class TensorSession {
 public:
  TensorSession(std::shared_ptr<Provider> provider, const std::string& model,
                std::vector<std::string> optimizers, std::string kernel_domain, bool counted,
                bool deterministic, Constants constants, Options options)
      : provider_(std::move(provider)),
        constants_(std::move(constants)),
        session_(*provider_, model,
                 with_constants({.optimizers = std::move(optimizers),
                                 .kernel_domain = std::move(kernel_domain),
                                 .counted = counted,
                                 .deterministic = deterministic,
                                 .options = std::move(options)},
                                constants_)) {}

  const Counts& provider_nodes() const { return session_.provider_nodes(); }
  const Counts& cpu_nodes() const { return session_.cpu_nodes(); }
  const std::string& warnings() const { return session_.warnings(); }

  std::vector<at::Tensor> run(const Feeds& feeds, const Feeds& fetches) const {
    Lock lock;
    Wiring wiring;
    std::vector<at::Tensor> tensors;
    for (const auto& [name, tensor] : feeds) {
      wiring.inputs.push_back(tensors.size());
      wiring.input_names.push_back(name.c_str());
      bool is_plain = tensor.is_contiguous() && (tensor.is_cpu() || tensor.storage_offset() == 0);
      tensors.push_back(is_plain ? tensor : tensor.detach().clone(c10::MemoryFormat::Contiguous));
    }
    for (const auto& [name, tensor] : fetches) {
      wiring.outputs.push_back(tensors.size());
      wiring.output_names.push_back(name.c_str());
      TORCH_CHECK_VALUE(!tensor.defined() || (tensor.is_contiguous() && tensor.storage_offset() == 0),
                        "The tensor for output ", name, " must be contiguous and start its storage.");
      tensors.push_back(tensor);
    }
    std::vector<BufferPtr> buffers;
    std::vector<Need> needs;
    for (const at::Tensor& tensor : tensors) {
      Access access = buffers.size() < feeds.size() ? Access::Read : Access::Write;
      if (const BufferPtr& buffer = buffers.emplace_back(checked_buffer(tensor)))
        needs.push_back({buffer.get(), access});
    }

    Reservation reservation(needs, "session");
    std::vector<Binding> bindings(tensors.size());
    size_t nbytes = 0;
    for (size_t i = 0; i < tensors.size(); ++i) {
      if (tensors[i].defined()) bind(bindings[i], tensors[i], buffers[i].get(), i >= feeds.size());
      if (i < feeds.size()) nbytes += bindings[i].nbytes;
    }
    Executor(*provider_, session_.is_large(nbytes)).run(session_, wiring, bindings);
    for (int i : wiring.outputs) {
      if (!tensors[i].defined()) tensors[i] = as_tensor(std::move(bindings[i].value));
    }
    return {tensors.begin() + feeds.size(), tensors.end()};
  }

 private:
  // Null unless the tensor is on the device.
  static BufferPtr checked_buffer(const at::Tensor& tensor) {
    if (!tensor.defined()) return nullptr;
    TORCH_CHECK_TYPE(is_onnx_type(tensor.scalar_type()), "ONNX Runtime cannot take a tensor of ",
                     tensor.dtype());
    TORCH_CHECK(tensor.is_cpu() || tensor.is_privateuseone(), "Expected a tensor on cpu or ort, not ",
                tensor.device());
    return tensor.is_cpu() ? nullptr : pointer_to(buffer_of(tensor.storage()));
  }

  void bind(Binding& binding, const at::Tensor& tensor, Buffer* buffer, bool is_output) const {
    binding.reshape(tensor.sizes(), tensor.scalar_type());
    if (!buffer) return binding.point_at(Memory::host(), static_cast<char*>(tensor.data_ptr()));
    if (is_output) buffer->mark_written(/*is_whole=*/true);
    buffer->check_readable();
    const Block& block = binding.contents_of(*buffer, provider_->memory(), provider_);
    TORCH_CHECK(!is_output || &block == &buffer->block,
                "A tensor shared through DLPack cannot move to another provider's memory.");
    binding.point_at(block.memory(), block.data());
  }

  static at::Tensor as_tensor(Ort::Value output) {
    auto info = output.GetTensorTypeAndShapeInfo();
    at::TensorOptions options(scalar_type(info.GetElementType()));
    if (info.GetElementCount() == 0) return at::empty(info.GetShape(), options);
    auto value = std::make_shared<Ort::Value>(std::move(output));
    return at::from_blob(
               value->GetTensorMutableRawData(), info.GetShape(), [value](void*) {}, options)
        .clone();
  }

  std::shared_ptr<Provider> provider_;
  Constants constants_;
  Session session_;
};

py::tuple memory_of(const Provider& provider) {
  Ort::ConstMemoryInfo info(provider.memory().info());
  const char* kinds[] = {"cpu", "gpu", "fpga", "npu"};
  return py::make_tuple(kinds[info.GetDeviceType()], info.GetDeviceId());
}

py::object target_of(const Provider& provider) {
  return provider.target ? py::reinterpret_borrow<py::object>(provider.target.get()) : py::none();
}

void set_target(Provider& provider, py::object target) {
  // The last tensor of a provider may go on any thread, in a forked child, or after Python has ended.
  provider.target.reset(target.release().ptr(), [](PyObject* held) {
    if (!Py_IsInitialized() || is_bad_fork()) return;
    py::gil_scoped_acquire gil;
    Py_DECREF(held);
  });
}

// The provider behind a Python object, if nothing else holds it.
Provider* only_held_by(PyObject* self) {
  auto instance = reinterpret_cast<py::detail::instance*>(self)->get_value_and_holder();
  if (!instance.holder_constructed()) return nullptr;
  const auto& provider = instance.holder<std::shared_ptr<Provider>>();
  return provider.use_count() == 1 ? provider.get() : nullptr;
}

// A target may refer to its provider, and Python's collector must see that cycle to free the two.
void collect_with_target(PyHeapTypeObject* heap_type) {
  PyTypeObject& type = heap_type->ht_type;
  type.tp_flags |= Py_TPFLAGS_HAVE_GC;
  type.tp_traverse = [](PyObject* self, visitproc visit, void* arg) {
    Py_VISIT(Py_TYPE(self));
    if (Provider* provider = only_held_by(self)) Py_VISIT(provider->target.get());
    return 0;
  };
  type.tp_clear = [](PyObject* self) {
    if (Provider* provider = only_held_by(self)) provider->target.reset();
    return 0;
  };
}

}  // namespace

void bind_sessions(py::module_& m) {
  using namespace py::literals;
  py::class_<Provider, std::shared_ptr<Provider>>(m, "Provider", py::custom_type_setup(collect_with_target))
      .def_property_readonly("name", &Provider::name)
      .def_property_readonly("options", &Provider::options)
      .def_property_readonly("kind", &Provider::kind)
      .def_property_readonly("has_host_memory", [](const Provider& self) { return self.memory().is_host(); })
      .def_property_readonly("memory", memory_of)
      .def_property(
          "is_thread_safe", [](const Provider& self) { return self.is_thread_safe.load(); },
          [](Provider& self, bool is_safe) { self.is_thread_safe = is_safe; })
      .def_readwrite("shares_allocators", &Provider::shares_allocators)
      .def_property("target", target_of, set_target);

  using Names = std::vector<std::string>;
  py::class_<TensorSession>(m, "Session")
      .def(py::init<std::shared_ptr<Provider>, const std::string&, Names, std::string, bool, bool, Constants,
                    Options>(),
           py::call_guard<Lock>(), "provider"_a, "model"_a, "optimizers"_a = Names(), "kernel_domain"_a = "",
           "counted"_a = true, "deterministic"_a = false, "constants"_a = Constants(),
           "options"_a = Options())
      .def_property_readonly("provider_nodes", &TensorSession::provider_nodes)
      .def_property_readonly("warnings", &TensorSession::warnings)
      .def_property_readonly("cpu_nodes", &TensorSession::cpu_nodes)
      .def("run", [](TensorSession& self, const py::dict& feeds, const py::dict& fetches) {
        Feeds inputs = feeds_of(feeds, false), outputs = feeds_of(fetches, true);
        py::gil_scoped_release no_gil;
        return self.run(inputs, outputs);
      });

  m.def(
      "cpu_has_kernels", [](const std::string& model) { return cpu_has_kernels(model); },
      py::call_guard<Lock>());
  m.def("optimizer_changes", [] { return optimizer_changes(); }, py::call_guard<Lock>());
}

}  // namespace torch_ort
