// The ONNX models that run a batch, and what is bound to their inputs and outputs.
#pragma once

#include <string>
#include <vector>

#include "record/formulas.h"

namespace torch_ort {

// What a plan may assume of its sizes (torch_ort/passes/draft.py).
enum class Sizes { Symbolic, Varying, Fixed };

// An input or output of a session. Its shape, offset and numbers are registers of the plan's formulas.
struct Port {
  enum class Kind {
    Read,       // Elements of a storage.
    Numbers,    // Sizes or scalars from the host.
    Whole,      // A storage's new contents.
    Update,     // The same, computed over the old ones by the last session.
    Patch,      // New values for some elements of a storage in host memory; `numbers` are their strides.
    Temporary,  // From one session to another.
    Checks,     // For each check on data, whether it failed.
  };

  Kind kind;
  std::string name;
  c10::ScalarType dtype;
  std::vector<int> shape;
  bool on_host;
  int slot, offset;
  std::vector<int> numbers;
  std::vector<bool> are_floats;
};

struct Model {
  std::string onnx;
  bool on_cpu;
  std::vector<int> inputs, outputs, constants;
  std::vector<std::string> optimizers;
  std::string kernel_domain;
};

// The compiler's answer for a batch.
struct Plan {
  Formulas formulas;
  std::vector<Port> ports;
  std::vector<Model> models;
  std::vector<int> weights;
  // Whether to ask again, for fixed sizes, if ORT refuses a model.
  bool may_need_fixed_sizes = false;
};

}  // namespace torch_ort
