#include "dispatch/queue.h"

#include <c10/util/ScopeExit.h>

#include <array>

#include "dispatch/compiler.h"
#include "dispatch/flush.h"
#include "dispatch/modes.h"
#include "runtime/lock.h"

namespace torch_ort {
namespace {

constexpr size_t kMostOps = 8192, kMostUploadedBytes = 64 << 20, kLargeUploadBytes = 1 << 20;
// One graph cannot be interrupted, so the work in it is bounded too.
constexpr size_t kMostWrittenBytes = size_t{2} << 30;
// Building a graph takes about a millisecond an op, which a full queue of smaller ops than this never repays.
constexpr size_t kLeastBytesPerOpToFuse = 16 << 10;

auto& queues = *new std::array<Queue, kMaxDevices>;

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

void run_queue(c10::DeviceIndex device, const char* reason, Manner manner = Manner::Deferred) {
  Queue& queue = queues[device];
  put_back(queue);
  bool may_fuse = queue.records.size() < kMostOps || queue.written > kMostOps * kLeastBytesPerOpToFuse;
  queue.uploaded = queue.written = 0;
  if (queue.records.empty()) return;
  std::vector<Record> records;
  records.swap(queue.records);
  for (const Record& record : records) {
    for (const BufferPtr& buffer : record.buffers) buffer->queued_as = c10::ScalarType::Undefined;
  }
  if (manner != Manner::Eager) drop_dead(records);
  queue.running = &records;
  auto finished = c10::make_scope_exit([&] { queue.running = nullptr; });
  bool has_failed = false;
  try {
    has_failed = run_records(queue, records, provider_of(device), reason, manner, may_fuse);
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
  if (has_failed) Memory::host().empty_cache();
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

}  // namespace torch_ort
