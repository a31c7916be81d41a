// The contents of a storage, which queued ops hold in place of the storage itself.
#pragma once

#include <c10/core/ScalarType.h>
#include <c10/core/Storage.h>
#include <c10/util/SmallVector.h>
#include <c10/util/intrusive_ptr.h>

#include <algorithm>
#include <atomic>
#include <exception>
#include <optional>

#include "device/devices.h"

namespace torch_ort {

// The error of an op, which is also that of the ops that depend on it.
struct Failure {
  explicit Failure(std::exception_ptr error) : error(std::move(error)) {}

  std::exception_ptr error;
  bool was_raised = false, was_warned_of = false;
};

using FailurePtr = std::shared_ptr<Failure>;

// How far a queue has come. Its records run in rounds, which are numbered.
struct Progress {
  uint64_t gathering = 1, finished = 0;
};

// The last rounds in which the records of one queue use a buffer.
struct Use {
  Progress* queue;
  uint64_t last_round = 0, last_writing_round = 0;
  // What they see it as, unless one of them sees it as two.
  std::optional<c10::ScalarType> dtype;

  bool is_pending() const { return last_round > queue->finished; }
};

enum class Access { Read, Write };

// The contents of a storage as they suit one kernel, in host memory.
struct OtherForm {
  virtual ~OtherForm() = default;
  // The same as any other reader expects them. If it `is_last_use`, it may give up its own memory.
  virtual Block unfold(bool is_last_use) = 0;
};

// All but `alive` is guarded by the Lock.
struct Buffer : c10::intrusive_ptr_target {
  Buffer(c10::DeviceIndex device, size_t nbytes);
  ~Buffer() override;

  // Its memory: allocated in the device's if it has none yet, and unfolded if it is in another form.
  const Block& contents();

  // Replaces its memory. `owner` is the provider whose memory that may be.
  void hold(Block replacement, const std::shared_ptr<Provider>& owner);
  void hold(std::shared_ptr<OtherForm> replacement);

  bool has_memory() const { return block || other_form; }

  // Notes a write. A part does not make up for a whole value that failed.
  void mark_written(bool is_whole);

  // Throws the error of the op that should have given it a value, if there was one.
  void check_readable() const;

  // Fixes its address, which the caller is about to give away.
  void expose();

  // The number of queues with records that use it and have yet to finish.
  int queue_count() const { return std::ranges::count_if(uses, &Use::is_pending); }

  const c10::DeviceIndex device;
  const size_t nbytes;
  // Changes with every write, and is never the same in two buffers.
  uint64_t version;
  const uint64_t birth = version;
  // Whether a storage still refers to it. If not, only queued ops can read it.
  std::atomic<bool> alive{true};
  bool exposed = false;
  // Whether its memory is also someone else's, through DLPack. Ops on it then run at once.
  bool shared = false;
  // A write that fails leaves the value, if there is one, and otherwise its failure.
  bool has_value = false;
  FailurePtr failure;

  // While a queue has a use pending, no other thread writes to the buffer, or replaces its block.
  c10::SmallVector<Use, 1> uses;
  // Scratch for numbering the buffers of a batch.
  uint64_t batch = 0;
  int slot = 0;

  // Declared before the block, to outlive it.
  std::shared_ptr<Provider> provider;
  Block block;
  // In place of the block. A run that reads it shares it, so any thread may unfold it meanwhile.
  std::shared_ptr<OtherForm> other_form;
  uint64_t reads_as_codes = 0;
};

using BufferPtr = c10::intrusive_ptr<Buffer>;

inline BufferPtr pointer_to(Buffer& buffer) { return BufferPtr::unsafe_reclaim_from_nonowning(&buffer); }

uint64_t next_version();

// Runs what this thread has queued, and what others have that must come before the host's `access` to
// `buffer`, which is then safe for as long as the Lock is held. Throws if an op of this thread has failed.
// The queues set this hook.
inline void (*flush_for)(Buffer& buffer, Access access, const char* reason);

// The buffer of a storage on the device. From now on, taking the storage's data pointer runs the queue first.
Buffer& buffer_of(const c10::Storage& storage);

// A storage with no memory yet. Throws if the device could not hold it.
c10::Storage make_storage(c10::DeviceIndex device, size_t nbytes);

// A data pointer with memory, for callers that may use it without going through a storage.
c10::DataPtr make_data_pointer(c10::DeviceIndex device, size_t nbytes);

// Gives a storage a buffer of another size that starts with the same bytes.
void resize_storage(const c10::Storage& storage, size_t nbytes);

// The buffer whose address was given away and covers `pointer`, if any.
Buffer* find_exposed(const void* pointer);

// While one exists on a thread, ops work out their results' shapes and compute nothing.
class DryRun {
 public:
  DryRun() : was_(std::exchange(active(), true)) {}
  ~DryRun() { active() = was_; }
  static bool& active();

 private:
  bool was_;
};

}  // namespace torch_ort
