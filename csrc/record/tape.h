// The records of one call of a compiled function, kept to stand for other calls whose inputs have the same
// layouts. All here needs the Lock.
#pragma once

#include <map>
#include <optional>

#include "record/record.h"

namespace torch_ort {

struct Tape {
  // A storage. They are numbered in the order in which the records name them; then come those that none does.
  struct Slot {
    enum class Kind { Input, Constant, Output, Temporary };

    Kind kind;
    // A constant itself. For the others, one of their size that never holds anything.
    BufferPtr buffer;
    c10::ScalarType dtype;
    int input = -1;
    bool is_written = false;
    size_t last_record = 0;
  };

  struct Output {
    // What it is to `relative`, an earlier one among the inputs and then the outputs.
    enum class Relation { None, Same, View, Alias };

    Relation relation = Relation::None;
    int relative = -1, slot = -1;
    c10::ScalarType dtype;
    at::DimVector sizes, strides;
    int64_t offset;
  };

  virtual ~Tape() = default;

  // A record on the buffers that each slot has in some call.
  Record record_on(size_t index, std::span<const BufferPtr> buffers) const;

  c10::DeviceIndex device = -1;
  std::vector<Record> records;
  // For each record, the slots of its buffers.
  std::vector<c10::SmallVector<int, 4>> record_slots;
  std::vector<Slot> slots;
  std::vector<Output> outputs;
  // The inputs whose version counters advance.
  std::vector<int> changed_inputs;
  // The counts in `stats()` that a call adds to.
  std::map<int64_t*, int64_t> calls;
};

// While one exists, it is shown what its thread does. It changes nothing of that.
class Recorder {
 public:
  explicit Recorder(std::vector<at::Tensor> inputs);
  ~Recorder() { stop(); }
  Recorder(const Recorder&) = delete;
  Recorder& operator=(const Recorder&) = delete;

  // This thread's, if it has one and is working for the same owner as when that began.
  static Recorder* active();

  void see(const Record& record, c10::DeviceIndex device, std::span<const at::Tensor> tensors);
  void see_call(int64_t* count) { ++tape_.calls[count]; }
  void see_upload(const Buffer& buffer);

  // For what records cannot repeat, such as a read by the host.
  static void spoil();

  // The tape, if it is all that the call did.
  std::optional<Tape> finish(std::span<const at::Tensor> outputs);
  void stop();

 private:
  int slot_of(Buffer& buffer, c10::ScalarType dtype);
  Tape::Output describe(const at::Tensor& output, std::span<const at::Tensor> before);

  std::vector<at::Tensor> inputs_;
  std::vector<int64_t> versions_;
  // The first input on each buffer, and the slot of each. They keep it, so that no other takes its address.
  std::map<BufferPtr, int> input_on_, slots_;
  uint64_t owner_, start_ = next_version();
  bool is_spoiled_ = false;
  Tape tape_;
};

}  // namespace torch_ort
