#include "dispatch/queue.h"

#include <ATen/record_function.h>
#include <c10/util/ScopeExit.h>

#include <array>
#include <chrono>
#include <cstring>

#include "device/recovery.h"
#include "dispatch/compiler.h"
#include "dispatch/failures.h"
#include "dispatch/modes.h"
#include "runtime/lock.h"

namespace torch_ort {
namespace {

constexpr size_t kMostOps = 8192, kMostUploadedBytes = 64 << 20, kLargeUploadBytes = 1 << 20;
// One graph cannot be interrupted, so the work in it is bounded too.
constexpr size_t kMostWrittenBytes = size_t{2} << 30;
// Building a graph takes about a millisecond an op, which a full queue of smaller ops than this never repays.
constexpr size_t kLeastBytesPerOpToFuse = 16 << 10;
constexpr auto kTimeBetweenSignalChecks = std::chrono::milliseconds(50);

struct Queue {
  std::vector<Record> records;
  size_t uploaded = 0, written = 0;
  Failures failures;
  // The records of the flush in progress. Python may run a signal handler in the middle of it, and if that
  // flushes too, it takes over those that have not run.
  const std::vector<Record>* running = nullptr;
};

// Ends a flush whose records another has taken over.
struct TakenOver {};

auto& queues = *new std::array<Queue, kMaxDevices>;
auto& observer = *new Observer;

enum class Manner {
  Deferred,
  // Nothing runs after an op of the calling thread that fails.
  OneCall,
  // The lone op is being called, and throws its own error.
  Eager,
};

// What users are told when an op cannot be built or run.
std::exception_ptr explained(std::exception_ptr error, const Record& record, const Provider& provider) {
  try {
    std::rethrow_exception(error);
  } catch (const c10::Error&) {
    return error;
  } catch (const std::exception& cause) {
    std::string what = c10::str(name_of(record.signature->definition->op), " failed on ", provider.name(),
                                ": ", plain_message(cause));
    if (is_out_of_memory(cause)) return std::make_exception_ptr(out_of_memory(what));
    return std::make_exception_ptr(c10::Error(what));
  }
}

// Whether an op only steps a lone integer, as a batch norm does to count the batch that it is about to see.
bool is_counter(const Record& record) {
  return record.buffers.size() == 2 && record.buffers[0] == record.buffers[1] &&
         record.destinations == TensorTypes{{c10::kLong, 0}};
}

// On cpu, a backward pass that never ran leaves no gradient, and the next one starts from nothing.
void start_from_zero(Buffer& gradient) {
  Block zeros = Memory::host().allocate(gradient.nbytes);
  std::memset(zeros.data(), 0, gradient.nbytes);
  gradient.hold(std::move(zeros), nullptr);
  gradient.mark_written(/*is_whole=*/true);
}

// One flush of one queue.
class Flush {
 public:
  Flush(c10::DeviceIndex device, const char* reason, Manner manner)
      : queue_(queues[device]), provider_(provider_of(device)), reason_(reason), manner_(manner) {}

  // Leaves in `records` those that have not run, if interrupted.
  void run(std::vector<Record>& records, bool may_fuse) {
    bool is_frozen_anyway = modes().stage == Warmth::Frozen && manner_ != Manner::Eager;
    if (may_fuse && records.size() > (is_frozen_anyway ? 0 : 1) && run_together(records)) return;
    std::chrono::steady_clock::time_point checked;
    for (Record& record : records) {
      if (records.size() > 1) {
        auto now = std::chrono::steady_clock::now();
        if (&record == records.data()) checked = now;
        if (now - checked > kTimeBetweenSignalChecks) checked = now, compiler().check_signals();
        check_in_charge();
      }
      FailurePtr failure = reason_to_skip(record, &record == &records.back() ? nullptr : &record + 1);
      if (failure || (failure = run_alone(record))) skip(record, failure);
      record = {};  // Frees the temporaries that it was the last to read.
    }
  }

  bool has_failed() const { return last_failure_ != nullptr; }

 private:
  void check_in_charge() const {
    if (!queue_.running) throw TakenOver{};
  }

  bool is_part_of_the_call(const Record& record) const {
    return manner_ == Manner::OneCall && record.origin.thread == current_origin().thread;
  }

  FailurePtr reason_to_skip(const Record& record, const Record* next) const {
    FailurePtr waiting = queue_.failures.waiting_for(record.origin.thread);
    if (waiting && is_part_of_the_call(record)) return waiting;
    if (waiting && is_counter(record) && (!next || queue_.failures.inherited_by(*next))) return waiting;
    return queue_.failures.inherited_by(record);
  }

  void skip(const Record& record, const FailurePtr& failure) {
    // Training that went on from a result with no value would otherwise learn nothing, and say nothing.
    queue_.failures.skip(record, failure,
                         /*if_raised_too=*/record.origin.in_backward || is_part_of_the_call(record));
    last_failure_ = failure;
  }

  bool run_together(std::span<const Record> records) {
    auto is_after_failure = [&](const Record& r) {
      return queue_.failures.waiting_for(r.origin.thread) != nullptr;
    };
    Batch batch(records, /*keep_all=*/false);
    if (std::ranges::any_of(records, is_after_failure) ||
        std::ranges::any_of(batch.slots, [](const Buffer* buffer) { return buffer->failure != nullptr; }))
      return false;
    Choice choice = program_for_sequence(batch, provider_);
    check_in_charge();
    if (!choice.program) return false;
    try {
      run(batch, choice);
    } catch (const PartlyUpdated& partly) {
      auto failure = std::make_shared<Failure>(explained(partly.cause, records.back(), *provider_));
      for (const Record& record : records) skip(record, failure);
    } catch (const std::exception&) {
      return false;  // Nothing was written. Op by op finds which op failed, and spares the others.
    }
    return true;
  }

  FailurePtr run_alone(const Record& record) {
    std::exception_ptr error;
    try {
      Batch batch({&record, 1}, /*keep_all=*/true);
      Choice choice = program_for_op(batch, provider_);
      check_in_charge();
      if (Buffer* lost = choice.program->failed_input(batch)) {
        if (!record.origin.accumulates) return lost->failure;
        start_from_zero(*lost);
      }
      try {
        run(batch, choice);
        return nullptr;
      } catch (const FailedCheck& check) {
        error = compiler().diagnose(batch, *provider_, check.index);
      }
    } catch (const PartlyUpdated& partly) {
      error = partly.cause;
    } catch (const std::exception&) {
      error = std::current_exception();
    }
    check_in_charge();
    error = explained(error, record, *provider_);
    if (manner_ != Manner::Eager) return std::make_shared<Failure>(error);
    abandon_step();
    std::rethrow_exception(error);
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
  Queue& queue_;
  std::shared_ptr<Provider> provider_;
  const char* reason_;
  Manner manner_;
  FailurePtr last_failure_;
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

// Errors wait in `queue.failures`, but for an eager op's own.
void run_queue(c10::DeviceIndex device, const char* reason, Manner manner = Manner::Deferred) {
  Queue& queue = queues[device];
  put_back(queue);
  bool may_fuse = queue.records.size() < kMostOps || queue.written > kMostOps * kLeastBytesPerOpToFuse;
  queue.uploaded = queue.written = 0;
  if (queue.records.empty()) return;
  Flush flush(device, reason, manner);
  std::vector<Record> records;
  records.swap(queue.records);
  for (const Record& record : records) {
    for (const BufferPtr& buffer : record.buffers) buffer->queued_as = c10::ScalarType::Undefined;
  }
  if (manner != Manner::Eager) drop_dead(records);
  queue.running = &records;
  auto finished = c10::make_scope_exit([&] { queue.running = nullptr; });
  try {
    flush.run(records, may_fuse);
  } catch (const Interrupted& interrupted) {
    put_back(queue);
    std::rethrow_exception(interrupted.cause);
  } catch (const TakenOver&) {
    run_queue(device, reason);  // The other flush may itself have been interrupted.
  }
  queue.running = nullptr;
  records.clear();
  if (queue.records.empty()) records.swap(queue.records);  // Keeps the capacity.
  drop_stale_constants();
  // If memory ran out, whoever handles that needs some.
  if (flush.has_failed()) Memory::host().empty_cache();
}

void run_and_raise(c10::DeviceIndex device, const char* reason, Manner manner = Manner::Deferred) {
  Lock lock;
  run_queue(device, reason, manner);
  queues[device].failures.raise();
}

}  // namespace

void flush(c10::DeviceIndex device, const char* reason) { run_and_raise(device, reason); }

void flush_as_one_call(c10::DeviceIndex device, const char* reason) {
  run_and_raise(device, reason, Manner::OneCall);
}

void release_unused(c10::DeviceIndex device) {
  run_queue(device, "empty_cache");
  drop_stale_constants();
}

void enqueue(c10::DeviceIndex device, Record record) {
  Queue& queue = queues[device];
  bool is_shared =
      std::ranges::any_of(record.buffers, [](const BufferPtr& buffer) { return buffer->shared; });
  bool is_eager = is_shared || modes().immediate > 0;
  const char* reason = is_shared ? "memory shared through DLPack" : "immediate mode";
  if (is_eager) flush(device, reason);
  record.origin = current_origin();
  queue.written += record.written_bytes;
  queue.records.push_back(std::move(record));
  if (is_eager) {
    run_and_raise(device, reason, Manner::Eager);
  } else if (queue.records.size() >= kMostOps ||
             queue.written > std::min(kMostWrittenBytes, host_capacity() / 4)) {
    flush(device, "queue full");
  }
}

void note_upload(c10::DeviceIndex device, size_t nbytes) {
  if (queues[device].uploaded > std::min(kMostUploadedBytes, host_capacity() / 32))
    flush(device, "queue holds many uploads");
  queues[device].uploaded += nbytes;
  // The next model may be loaded before any op runs.
  if (nbytes >= kLargeUploadBytes) drop_stale_constants();
}

void set_observer(Observer replacement) {
  Lock lock;
  observer = std::move(replacement);
}

}  // namespace torch_ort
