// What the dispatcher asks of Python when its caches miss.
#pragma once

#include <exception>

#include "dispatch/program.h"

namespace torch_ort {

// Ctrl-C, or another signal's exception, during a call to Python. It is no fault of the ops in hand.
struct Interrupted {
  std::exception_ptr cause;
};

struct Compiler {
  virtual ~Compiler() = default;
  // Throws Interrupted if the handler of a signal raises.
  virtual void check_signals() = 0;
  virtual std::vector<Kind> parameter_kinds(int lowering) = 0;
  virtual Rule compile_rule(const Signature& signature, const TensorTypes& meta_types, Words numbers) = 0;
  // The storages in `frozen` slots become constants, and with `fixed` so do all sizes. May throw Interrupted.
  virtual Program::Plan compile_program(const Batch& batch, const std::shared_ptr<Provider>& provider,
                                        const std::vector<int>& frozen, bool fixed) = 0;
  // The error for a lone op whose check on data has failed, with the values at fault. May throw Interrupted.
  virtual std::exception_ptr diagnose(const Batch& batch, const Provider& provider, int check) = 0;
};

// The bindings define it.
Compiler& compiler();

}  // namespace torch_ort
