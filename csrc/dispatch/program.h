// The sessions that run a batch, and what is bound to their inputs and outputs.
#pragma once

#include <list>
#include <string>
#include <vector>

#include "dispatch/batch.h"
#include "dispatch/packed.h"
#include "runtime/session.h"

namespace torch_ort {

// An input or output of a session. Its shape, offset and numbers are registers of the program's formulas.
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

// Thrown by a run whose data fails a check, such as that an index is in range.
struct FailedCheck : std::exception {
  explicit FailedCheck(int index) : index(index) {}
  int index;
};

// Thrown by a run that failed while it updated storages in place. Its ops must not run again.
struct PartlyUpdated {
  std::exception_ptr cause;
};

class Program {
 public:
  struct Model {
    std::string onnx;
    bool on_cpu;
    std::vector<int> inputs, outputs, constants;
  };
  // What torch_ort/compiler/program.py returns.
  struct Plan {
    Formulas formulas;
    std::vector<Port> ports;
    std::vector<Model> models;
    std::vector<int> weights;
  };

  // Creates the sessions, with their constants taken from `batch`.
  Program(Plan plan, const Batch& batch, const Provider& provider);

  // Whether the program is right for the numbers of `batch`. It must be asked just before `run`.
  bool accepts(const Batch& batch) { return plan_.formulas.evaluate(batch.numbers()); }

  // Changes no storage if it throws anything but PartlyUpdated.
  void run(const Batch& batch, const std::shared_ptr<Provider>& provider);

  // A storage that it reads and that has a failure in place of a value, if there is one.
  Buffer* failed_input(const Batch& batch) const;

  // Whether it keeps alive packed weights that no program uses.
  bool has_waste() const { return std::ranges::any_of(packed_, &PackedShare::has_waste); }

  // The slots that are worth making constants.
  const std::vector<int>& weights() const { return plan_.weights; }

  // The ONNX nodes that the provider took, and those left to ORT's CPU provider.
  std::pair<Counts, Counts> nodes() const;

 private:
  // A port's tensor. It is made again only when its address or shape changes.
  struct Binding {
    Block block;
    Ort::Value value{nullptr};
    const Memory* memory = nullptr;
    char* data = nullptr;
    at::DimVector shape;
    size_t nbytes = 0;
    bool is_constant = false;
  };
  struct Stage {
    Session session;
    std::vector<int> inputs, outputs;
    std::vector<const char*> input_names, output_names;
  };

  Stage make_stage(Model& model, const Batch& batch, const Provider& provider);
  void bind(size_t port, const Batch& batch, const std::shared_ptr<Provider>& provider);
  void run_stage(Stage& stage, const Batch& batch);
  void commit(size_t port, const Batch& batch, const std::shared_ptr<Provider>& provider);

  Plan plan_;
  std::vector<Binding> bindings_;
  std::list<PackedShare> packed_;
  std::vector<Stage> stages_;
  std::vector<OrtValue*> values_;
};

}  // namespace torch_ort
