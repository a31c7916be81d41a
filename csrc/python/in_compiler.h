// The state in which a thread runs the compiler.
#pragma once

#include "python/bindings.h"
#include "runtime/lock.h"

namespace torch_ort {

// While one exists, Dynamo leaves this thread's Python alone. It would otherwise compile ours, when an op is
// called between two graphs of a compiled function. Needs the GIL.
class WithoutDynamo {
 public:
  WithoutDynamo();
  ~WithoutDynamo();
  WithoutDynamo(const WithoutDynamo&) = delete;
  WithoutDynamo& operator=(const WithoutDynamo&) = delete;

  static void find_hook();

 private:
  static inline py::handle set_callback_;
  py::object callback_;
};

// While one exists, this thread has the GIL and not the Lock. Any number of threads may have one.
class InCompiler {
 public:
  InCompiler();
  ~InCompiler();
  InCompiler(const InCompiler&) = delete;
  InCompiler& operator=(const InCompiler&) = delete;

  // For a forked child, which has lost the threads that would have set Python right again.
  static void forget_other_threads();

 private:
  Unlocked unlocked_;
  py::gil_scoped_acquire gil_;
  // It calls Python, and so needs the higher limit of recursion.
  std::optional<WithoutDynamo> without_dynamo_;
};

}  // namespace torch_ort
