#include "dispatch/queue.h"

#include <ATen/record_function.h>
#include <c10/util/ScopeExit.h>

#include <array>
#include <chrono>

#include "dispatch/compiler.h"
#include "dispatch/modes.h"
#include "runtime/lock.h"

namespace torch_ort {
namespace {

constexpr size_t kMostOps = 8192, kMostUploadedBytes = 64 << 20;
// One graph cannot be interrupted, so the work in it is bounded too.
constexpr size_t kMostWrittenBytes = size_t{2} << 30;
// Building a graph takes about a millisecond an op, which a full queue of smaller ops than this never repays.
constexpr size_t kLeastBytesPerOpToFuse = 16 << 10;
constexpr auto kTimeBetweenSignalChecks = std::chrono::milliseconds(50);

struct Queue {
  std::vector<Record> records;
  size_t uploaded = 0, written = 0;
  // The records of the flush in progress. Python may run a signal handler in the middle of it, and if that
  // flushes too, it takes over those that have not run.
  const std::vector<Record>* running = nullptr;
};

// Ends a flush whose records another has taken over.
struct TakenOver {};

auto& queues = *new std::array<Queue, kMaxDevices>;
auto& observer = *new Observer;

// One flush of one queue.
class Flush {
 public:
  Flush(c10::DeviceIndex device, const char* reason, bool is_eager)
      : queue_(queues[device]), provider_(provider_of(device)), reason_(reason), is_eager_(is_eager) {}

  // Leaves in `records` those that have not run, if interrupted.
  void run(std::vector<Record>& records, bool may_fuse) {
    bool is_sequence =
        records.size() > 1 || (modes().stage == Warmth::Frozen && !is_eager_ && !records.empty());
    if (may_fuse && is_sequence && run_together(records)) return;
    std::chrono::steady_clock::time_point checked;
    for (Record& record : records) {
      if (records.size() > 1) {
        auto now = std::chrono::steady_clock::now();
        if (&record == records.data()) checked = now;
        if (now - checked > kTimeBetweenSignalChecks) checked = now, compiler().check_signals();
        check_in_charge();
      }
      run_alone(record);
      record = {};  // Frees the temporaries that it was the last to read.
    }
  }

  // The first error that an op raised.
  std::exception_ptr error;

 private:
  void check_in_charge() const {
    if (!queue_.running) throw TakenOver{};
  }

  bool run_together(std::span<const Record> records) {
    Batch batch(records, /*keep_all=*/false);
    Choice choice = program_for_sequence(batch, provider_);
    check_in_charge();
    if (!choice.program || choice.program->inherited_failure(batch)) return false;
    try {
      run(batch, choice);
      return true;
    } catch (const std::exception&) {
      return false;  // Nothing was written. Op by op finds which op failed, and spares the others.
    }
  }

  void run_alone(const Record& record) {
    std::exception_ptr failure;
    try {
      Batch batch({&record, 1}, /*keep_all=*/true);
      Choice choice = program_for_op(batch, provider_);
      check_in_charge();
      if (!(failure = choice.program->inherited_failure(batch))) return run(batch, choice);
    } catch (const c10::Error&) {
      failure = raise(std::current_exception());
    } catch (const std::exception& cause) {
      std::string message = c10::str(name_of(record.signature->definition->op), " failed on ",
                                     provider_->name(), ": ", plain_message(cause));
      failure = raise(std::make_exception_ptr(c10::Error(message)));
    }
    // If the error is raised at the op's own call, nothing has counted on its writes.
    if (error == failure && is_eager_) return;
    record.for_each_written([&](Buffer& buffer) {
      buffer.failure = failure;
      buffer.version = next_version();
    });
  }

  std::exception_ptr raise(std::exception_ptr failure) {
    if (!error) error = failure;
    return failure;
  }

  void run(const Batch& batch, const Choice& choice) {
    if (observer) observer(id_, reason_, batch, choice);
    check_in_charge();
    RECORD_FUNCTION("ort::run", c10::ArrayRef<const c10::IValue>());
    if (guard.isActive()) {
      for (const Record& record : batch.records) {
        RECORD_FUNCTION("ort::run/" + name_of(record.signature->definition->op),
                        c10::ArrayRef<const c10::IValue>());
      }
    }
    choice.program->run(batch, provider_);
  }

  static inline int64_t count_ = 0;
  const Queue& queue_;
  std::shared_ptr<Provider> provider_;
  const char* reason_;
  bool is_eager_;
  int64_t id_ = ++count_;
};

// Puts the records of the flush in progress that have not run, if any, back at the head of the queue.
void put_back(Queue& queue) {
  if (!queue.running) return;
  const std::vector<Record>& records = *std::exchange(queue.running, nullptr);
  auto rest = std::ranges::find_if(records, [](const Record& record) { return record.rule != nullptr; });
  for (const Record& record : std::span(rest, records.end())) {
    // No tensor has this dtype, so the next op on any of these buffers flushes first.
    for (const BufferPtr& buffer : record.buffers) buffer->queued_as = c10::ScalarType::NumOptions;
  }
  queue.records.insert(queue.records.begin(), rest, records.end());
}

void run_queue(c10::DeviceIndex device, const char* reason, bool is_eager) {
  Queue& queue = queues[device];
  put_back(queue);
  bool may_fuse = queue.records.size() < kMostOps || queue.written > kMostOps * kLeastBytesPerOpToFuse;
  queue.uploaded = queue.written = 0;
  if (queue.records.empty()) return;
  Flush flush(device, reason, is_eager);
  std::vector<Record> records;
  records.swap(queue.records);
  for (const Record& record : records) {
    for (const BufferPtr& buffer : record.buffers) buffer->queued_as = c10::ScalarType::Undefined;
  }
  if (!is_eager) drop_dead(records);
  queue.running = &records;
  auto finished = c10::make_scope_exit([&] { queue.running = nullptr; });
  try {
    flush.run(records, may_fuse);
  } catch (const Interrupted& interrupted) {
    put_back(queue);
    std::rethrow_exception(flush.error ? flush.error : interrupted.cause);
  } catch (const TakenOver&) {
    run_queue(device, reason, /*is_eager=*/false);  // The other flush may itself have been interrupted.
  }
  queue.running = nullptr;
  records.clear();
  if (queue.records.empty()) records.swap(queue.records);  // Keeps the capacity.
  drop_stale_constants();
  if (flush.error) std::rethrow_exception(flush.error);
}

}  // namespace

void flush(c10::DeviceIndex device, const char* reason) {
  Lock lock;
  run_queue(device, reason, /*is_eager=*/false);
}

void enqueue(c10::DeviceIndex device, Record record) {
  Queue& queue = queues[device];
  bool is_shared =
      std::ranges::any_of(record.buffers, [](const BufferPtr& buffer) { return buffer->shared; });
  bool is_eager = is_shared || modes().immediate > 0;
  const char* reason = is_shared ? "memory shared through DLPack" : "immediate mode";
  if (is_eager) run_queue(device, reason, /*is_eager=*/false);
  queue.written += record.written_bytes;
  queue.records.push_back(std::move(record));
  if (is_eager) {
    run_queue(device, reason, /*is_eager=*/true);
  } else if (queue.records.size() >= kMostOps || queue.written > kMostWrittenBytes) {
    run_queue(device, "queue full", /*is_eager=*/false);
  }
}

void note_upload(c10::DeviceIndex device, size_t nbytes) {
  if (queues[device].uploaded > kMostUploadedBytes) flush(device, "queue holds many uploads");
  queues[device].uploaded += nbytes;
}

bool may_fail(c10::DeviceIndex device) {
  Lock lock;
  return std::ranges::any_of(queues[device].records,
                             [](const Record& record) { return record.rule->can_fail; });
}

void set_observer(Observer replacement) {
  Lock lock;
  observer = std::move(replacement);
}

}  // namespace torch_ort
