// The sessions of a plan. Nothing changes it once it is built, so threads may run it at once.
#pragma once

#include <list>
#include <map>
#include <ranges>
#include <vector>

#include "execute/batch.h"
#include "execute/binding.h"
#include "execute/plan.h"

namespace torch_ort {

class Executable {
 public:
  struct Step {
    Step(const Provider& provider, std::string_view model, Session::Settings settings)
        : session(provider, model, std::move(settings)) {}

    Session session;
    Wiring wiring;
  };

  // Creates the sessions, with their constants taken from `batch`. Needs the Lock, and may let it go.
  Executable(Plan plan, const Batch& batch, const Provider& provider);

  const Plan& plan() const { return plan_; }
  const std::list<Step>& steps() const { return steps_; }
  bool is_constant(size_t port) const { return is_constant_[port]; }
  size_t constant_bytes() const { return constant_bytes_; }

  // A storage that it reads and that has a failure in place of a value, if there is one.
  Buffer* failed_input(const Batch& batch) const;

  // About how much memory its sessions take, apart from constants.
  size_t footprint() const;

  // The ONNX nodes that the provider took, and those left to ORT's CPU provider.
  std::pair<Counts, Counts> nodes() const;

 private:
  Ort::Value constant(int port, const Batch& batch, const Registers& registers);
  void add_first_step(Model& model, const Batch& batch, const Provider& provider, const Registers& registers);

  Plan plan_;
  std::vector<bool> is_constant_;
  size_t constant_bytes_ = 0;
  // By port. The sessions point into these.
  std::map<int, Binding> constants_;
  std::list<Step> steps_;
};

// Gives `binding` the shape of a port.
inline void take_shape(Binding& binding, const Port& port, const Registers& registers) {
  binding.reshape(port.shape | std::views::transform([&](int size) { return registers[size]; }), port.dtype);
}

// Points `binding`, which has its shape, at the elements of `buffer` that a port reads.
void bind_read(Binding& binding, const Port& port, const Registers& registers, Buffer& buffer,
               const std::shared_ptr<Provider>& provider);

// Compiles a batch. May throw Interrupted.
std::unique_ptr<const Executable> build_executable(const Batch& batch,
                                                   const std::shared_ptr<Provider>& provider,
                                                   const Request& request = {});

}  // namespace torch_ort
