// The state in which a thread runs the compiler.
#pragma once

#include "python/bindings.h"
#include "runtime/lock.h"

namespace torch_ort {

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
};

}  // namespace torch_ort
