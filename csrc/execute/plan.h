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
    Codes,      // A Read of int8 rows, which may be given with four bits each and so half as long.
    Room,       // Tables of a storage, with room for more rows; `numbers` are the old and the new count.
    Grown,      // Its `partner`, a Room, with those rows written: a storage's new contents.
  };

  Kind kind;
  std::string name;
  c10::ScalarType dtype;
  std::vector<int> shape;
  bool on_host;
  int slot, offset;
  std::vector<int> numbers;
  std::vector<bool> are_floats;
  int partner;

  bool reads_storage() const { return kind == Kind::Read || kind == Kind::Codes || kind == Kind::Room; }
  bool writes_storage() const {
    return kind == Kind::Whole || kind == Kind::Update || kind == Kind::Patch || kind == Kind::Grown;
  }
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
