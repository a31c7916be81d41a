// The ONNX models that run a batch, and what is bound to their inputs and outputs.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "record/formulas.h"

namespace torch_ort {

// What a plan may assume of its sizes (torch_ort/passes/draft.py).
enum class Sizes { Symbolic, Varying, Fixed };

// What the compiler is asked for.
struct Request {
  // The slots whose storages become constants.
  std::vector<int> frozen;
  Sizes sizes = Sizes::Symbolic;
  // How many graphs the same ops have had. A target may fix the sizes of the first few.
  int64_t built = 0;
};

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
  std::map<std::string, std::string> options;
};

// The compiler's answer for a batch.
struct Plan {
  Formulas formulas;
  std::vector<Port> ports;
  std::vector<Model> models;
  std::vector<int> weights;
  // Whether to ask again, for fixed sizes, if ORT refuses a model.
  bool may_need_fixed_sizes = false;
  // Whether it has fixed sizes, whether the provider runs nothing without, and whether it is faster with.
  bool has_fixed_sizes = false, needs_fixed_sizes = false, gains_by_fixed_sizes = false;
  // Whether a model that the provider refuses runs on the CPU provider.
  bool may_leave_to_cpu = false;
  bool may_use_openmp = true;
  // Why nodes are kept away from the provider, if any are.
  std::string objection;
};

}  // namespace torch_ort
