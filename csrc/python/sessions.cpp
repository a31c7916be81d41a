// Providers and sessions, for Python code that brings its own ONNX models.
#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>

#include "device/buffer.h"
#include "python/bindings.h"
#include "runtime/lock.h"
#include "runtime/optimizers.h"
#include "runtime/session.h"
#include "runtime/threads.h"
#include "runtime/types.h"

namespace torch_ort {
namespace {

// A session that runs on whole tensors, on the CPU or the device.
class TensorSession {
 public:
  TensorSession(std::shared_ptr<Provider> provider, const std::string& model, bool optimize, bool counted,
                bool deterministic)
      : provider_(std::move(provider)),
        session_(*provider_, model,
                 {.optimize = optimize, .counted = counted, .deterministic = deterministic}) {}

  const Counts& cpu_nodes() const { return session_.cpu_nodes(); }

  std::vector<at::Tensor> run(const std::vector<std::pair<std::string, at::Tensor>>& feeds,
                              const std::vector<std::pair<std::string, std::optional<at::Tensor>>>& fetches) {
    Lock lock;
    std::vector<const char*> input_names, output_names;
    std::vector<at::Tensor> held;
    std::vector<Ort::Value> inputs, outputs;
    size_t nbytes = 0;
    for (const auto& [name, tensor] : feeds) {
      input_names.push_back(name.c_str());
      nbytes += tensor.nbytes();
      bool is_plain = tensor.is_contiguous() && (tensor.is_cpu() || tensor.storage_offset() == 0);
      held.push_back(is_plain ? tensor : tensor.detach().clone(c10::MemoryFormat::Contiguous));
      inputs.push_back(value_of(held.back(), /*is_output=*/false));
    }
    for (const auto& [name, tensor] : fetches) {
      output_names.push_back(name.c_str());
      TORCH_CHECK_VALUE(!tensor || (tensor->is_contiguous() && tensor->storage_offset() == 0),
                        "The tensor for output ", name, " must be contiguous and start its storage.");
      outputs.push_back(tensor ? value_of(*tensor, /*is_output=*/true) : Ort::Value(nullptr));
    }
    std::optional<AwakePool> pool;
    if (provider_->is_cpu() && session_.is_large(nbytes)) pool.emplace(/*for_many_ops=*/true);
    session_.run(input_names, reinterpret_cast<const OrtValue* const*>(inputs.data()), output_names,
                 reinterpret_cast<OrtValue**>(outputs.data()), nbytes);
    pool.reset();
    std::vector<at::Tensor> results;
    for (size_t i = 0; i < fetches.size(); ++i) {
      results.push_back(fetches[i].second ? *fetches[i].second : as_tensor(std::move(outputs[i])));
    }
    return results;
  }

 private:
  Ort::Value value_of(const at::Tensor& tensor, bool is_output) {
    TORCH_CHECK_TYPE(is_onnx_type(tensor.scalar_type()), "ONNX Runtime cannot take a tensor of ",
                     tensor.dtype());
    TORCH_CHECK(tensor.is_cpu() || tensor.is_privateuseone(), "Expected a tensor on cpu or ort, not ",
                tensor.device());
    const Block* block = tensor.is_cpu() ? nullptr : &contents(buffer_of(tensor.storage()), is_output);
    return Ort::Value::CreateTensor((block ? block->memory() : Memory::host()).info(),
                                    block ? block->data() : tensor.data_ptr(), tensor.nbytes(),
                                    tensor.sizes().data(), tensor.dim(), element_type(tensor.scalar_type()));
  }

  const Block& contents(Buffer& buffer, bool is_output) {
    flush(buffer.device, "session");
    if (is_output) buffer.mark_written(/*is_whole=*/true);
    buffer.check_readable();
    Memory& memory = buffer.contents().memory();
    if (&memory != &provider_->memory() && !(buffer.shared && memory.is_host())) {
      TORCH_CHECK(!buffer.shared, "A tensor shared through DLPack cannot move to another provider's memory.");
      buffer.hold(copy_to(provider_->memory(), buffer.block, buffer.nbytes), provider_);
    }
    return buffer.block;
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
  Session session_;
};

py::tuple memory_of(const Provider& provider) {
  Ort::ConstMemoryInfo info(provider.memory().info());
  const char* kinds[] = {"cpu", "gpu", "fpga", "npu"};
  return py::make_tuple(kinds[info.GetDeviceType()], info.GetDeviceId());
}

}  // namespace

void bind_sessions(py::module_& m) {
  using namespace py::literals;
  py::class_<Provider, std::shared_ptr<Provider>>(m, "Provider")
      .def_property_readonly("name", &Provider::name)
      .def_property_readonly("options", &Provider::options)
      .def_property_readonly("is_cpu", &Provider::is_cpu)
      .def_property_readonly("has_host_memory", [](const Provider& self) { return self.memory().is_host(); })
      .def_property_readonly("memory", memory_of)
      .def("trusts",
           [](const Provider& self, c10::ScalarType dtype) {
             return self.trusted.contains(dtype) ? std::optional(self.trusted.at(dtype)) : std::nullopt;
           })
      .def("set_trust",
           [](Provider& self, c10::ScalarType dtype, bool trusted) { self.trusted[dtype] = trusted; });

  py::class_<TensorSession>(m, "Session")
      .def(py::init<std::shared_ptr<Provider>, const std::string&, bool, bool, bool>(),
           py::call_guard<Lock>(), "provider"_a, "model"_a, "optimize"_a = false, "counted"_a = true,
           "deterministic"_a = false)
      .def_property_readonly("cpu_nodes", &TensorSession::cpu_nodes)
      .def("run", [](TensorSession& self, const py::dict& feeds, const py::dict& fetches) {
        std::vector<std::pair<std::string, at::Tensor>> inputs;
        std::vector<std::pair<std::string, std::optional<at::Tensor>>> outputs;
        for (auto [name, tensor] : feeds)
          inputs.emplace_back(name.cast<std::string>(), tensor.cast<at::Tensor>());
        for (auto [name, tensor] : fetches) {
          outputs.emplace_back(name.cast<std::string>(), tensor.cast<std::optional<at::Tensor>>());
        }
        py::gil_scoped_release no_gil;
        return self.run(inputs, outputs);
      });

  m.def(
      "cpu_has_kernels", [](const std::string& model) { return cpu_has_kernels(model); },
      py::call_guard<Lock>());
  m.def("optimizer_changes", [] { return optimizer_changes(); }, py::call_guard<Lock>());
}

}  // namespace torch_ort
