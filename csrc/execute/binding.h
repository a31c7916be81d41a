// How memory is given to sessions, and how they are run: for executables and for Python's own models alike.
#pragma once

#include <ATen/core/DimVector.h>

#include <optional>
#include <span>

#include "device/buffer.h"
#include "runtime/lock.h"
#include "runtime/session.h"
#include "runtime/threads.h"

namespace torch_ort {

// An input or output of a session. Its ORT value is made again only when its address or shape changes.
struct Binding {
  template <class Sizes>
  void reshape(const Sizes& sizes, c10::ScalarType element) {
    dtype = element;
    nbytes = c10::elementSize(dtype);
    if (shape.size() != sizes.size()) shape.resize(sizes.size()), value = Ort::Value(nullptr);
    int64_t* dim = shape.data();
    for (int64_t size : sizes) {
      if (std::exchange(*dim++, size) != size) value = Ort::Value(nullptr);
      nbytes *= size;
    }
  }

  // Call it after `reshape`.
  void point_at(const Memory& place, char* address);

  // The contents of `buffer` where a session can read them: moved there, or if they may not move, copied to
  // `block`. Needs the Lock, and a use of `buffer` that is pending.
  const Block& contents_of(Buffer& buffer, Memory& wanted, const std::shared_ptr<Provider>& provider);

  // Memory of its own, if it has any.
  Block block;
  // Or the form of a storage that it points into.
  std::shared_ptr<OtherForm> form;
  // Null for an output that ORT is to allocate.
  Ort::Value value{nullptr};
  const Memory* memory = nullptr;
  char* data = nullptr;
  at::DimVector shape;
  c10::ScalarType dtype = c10::ScalarType::Undefined;
  size_t nbytes = 0;
};

// Which bindings a session takes and gives, and under which names.
struct Wiring {
  std::vector<int> inputs, outputs;
  std::vector<const char*> input_names, output_names;
};

// While one exists sessions may run, and other threads may take the Lock if the provider allows.
class Executor {
 public:
  // `is_large` if the sessions are worth keeping the pool awake for, from the first to the last.
  Executor(const Provider& provider, bool is_large);

  static void run(const Session& session, const Wiring& wiring, std::span<Binding> bindings);

 private:
  std::optional<Unlocked> unlocked_;
  std::optional<AwakePool> pool_;
};

}  // namespace torch_ort
