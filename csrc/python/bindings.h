// The parts of the module torch_ort._C.
#pragma once

#include <pybind11/functional.h>
#include <pybind11/stl.h>
#include <torch/csrc/utils/pybind.h>

namespace torch_ort {

namespace py = pybind11;

void bind_compiler(py::module_& module);
void bind_definitions(py::module_& module);
void bind_devices(py::module_& module);
void bind_lines(py::module_& module);
void bind_sessions(py::module_& module);
void bind_tapes(py::module_& module);
void bind_watch(py::module_& module);

// Holds a Python object for C++ code that may drop it without the GIL.
inline std::shared_ptr<py::object> hold(py::object object) {
  return {new py::object(std::move(object)), [](py::object* held) {
            py::gil_scoped_acquire gil;
            delete held;
          }};
}

}  // namespace torch_ort
