#include <torch/csrc/Exceptions.h>

#include "python/bindings.h"
#include "runtime/memory.h"

PYBIND11_MODULE(_C, module) {
  pybind11::register_local_exception_translator([](std::exception_ptr error) {
    try {
      std::rethrow_exception(error);
    } catch (const c10::Error&) {
      torch::translate_exception_to_python(error);
    } catch (const Ort::Exception& cause) {
      if (!torch_ort::is_out_of_memory(cause)) throw;
      auto refusal = torch_ort::out_of_memory(torch_ort::plain_message(cause));
      torch::translate_exception_to_python(std::make_exception_ptr(refusal));
    }
  });
  torch_ort::bind_sessions(module);
  torch_ort::bind_devices(module);
  torch_ort::bind_definitions(module);
  torch_ort::bind_compiler(module);
  torch_ort::bind_tapes(module);
  torch_ort::bind_lines(module);
  torch_ort::bind_watch(module);
}
