// ONNX Runtime's function tables, and the bridge between its statuses and C++ exceptions.
#pragma once

#include <onnxruntime_c_api.h>

#include <exception>
#include <memory>
#include <new>
#include <stdexcept>

#include "name.h"
#include "shape.h"

namespace test_ep {

// Owns an ORT object, given the function that releases it.
template <typename T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

// Every object carries the tables of the runtime that made it. A global, as in onnxruntime_cxx_api.h, would
// not do: two runtimes in one process share this library, and neither understands the other's objects.
struct Api {
  const OrtApi& ort;
  const OrtEpApi& ep;

  // Throws if a call into ORT failed.
  void check(OrtStatus* status) const;

  Shape shape(const OrtValue* tensor) const;

  // Null if the node has no such input, or omits it.
  const OrtValue* input(const OrtKernelContext* context, size_t index) const;

  // An output of the node, which ORT allocates unless the caller has.
  OrtValue* create_output(OrtKernelContext* context, const Shape& shape, size_t index = 0) const;

  // Runs the body of a callback and returns what it throws as a status: no exception may cross the C API.
  template <typename Body>
  OrtStatus* guard(Body&& body) const noexcept {
    try {
      body();
      return nullptr;
    } catch (const std::bad_alloc&) {
      return ort.CreateStatus(ORT_EP_FAIL, EP_NAME " is out of memory.");
    } catch (const std::invalid_argument& error) {
      return ort.CreateStatus(ORT_INVALID_ARGUMENT, error.what());
    } catch (const std::exception& error) {
      return ort.CreateStatus(ORT_EP_FAIL, error.what());
    }
  }
};

}  // namespace test_ep
