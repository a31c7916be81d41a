#include <torch/csrc/Exceptions.h>

#include "python/bindings.h"

PYBIND11_MODULE(_C, module) {
  pybind11::register_local_exception_translator([](std::exception_ptr error) {
    try {
      std::rethrow_exception(error);
    } catch (const c10::Error&) {
      torch::translate_exception_to_python(error);
    }
  });
  torch_ort::bind_sessions(module);
  torch_ort::bind_devices(module);
  torch_ort::bind_definitions(module);
  torch_ort::bind_compiler(module);
}
