#include "record/submit.h"

#include <c10/core/GradMode.h>

#include <bitset>

#include "device/allocator.h"
#include "record/modes.h"
#include "record/spans.h"
#include "record/tape.h"
#include "runtime/lock.h"

namespace torch_ort {
namespace {

constexpr size_t kMostUploadedBytes = 64 << 20, kLargeUploadBytes = 1 << 20;

constexpr size_t kWeightsPerResult = 32, kStreamedToRunAhead = 4 << 20;

size_t streamed_by(const Record& record) {
  if (record.outline->role != Role::Product || record.tape || record.origin.in_backward ||
      c10::GradMode::is_enabled())
    return 0;
  const size_t largest =
      std::ranges::max(record.buffers, {}, [](const BufferPtr& buffer) { return buffer->nbytes; })->nbytes;
  return largest >= kWeightsPerResult * record.written_bytes ? largest : 0;
}

Queue& own_queue(c10::DeviceIndex device) { return queue_of(device, current_origin().thread); }

void run_all(c10::DeviceIndex device, const char* reason) {
  for (Queue& queue : queues_on(device)) finish_round(queue, queue.gathering, reason);
}

// Leaves this thread's queue idle.
void run_own_and_raise(c10::DeviceIndex device, const char* reason, Manner manner = Manner::Deferred) {
  Lock lock;
  uint64_t thread = current_origin().thread;
  for (Queue& queue : queues_on(device)) {
    // No one else would run what a thread left behind, or tell of its errors.
    if (queue.thread != thread && !queue.is_idle() && has_ended(queue.thread))
      finish_round(queue, queue.gathering, reason);
  }
  Queue* own = &queue_of(device, thread);
  if (own->is_idle()) own->uploaded = own->written = own->streamed = 0;
  // Autograd's thread may add to it meanwhile.
  for (; !own->is_idle(); own = &queue_of(device, thread)) finish_round(*own, own->gathering, reason, manner);
  failures_on(device).raise();
}

// The budgets are the device's. If all its queues together pass one, the one that holds the most runs.
void keep_within(size_t budget, size_t Queue::* bytes, Queue& own, const char* reason) {
  size_t total = 0;
  Queue* fullest = &own;
  for (Queue& queue : queues_on(own.device)) {
    total += queue.*bytes;
    if (queue.*bytes > fullest->*bytes) fullest = &queue;
  }
  if (total <= budget) return;
  if (fullest == &own) return flush_own(own.device, reason);
  finish_round(*fullest, fullest->gathering, reason);
}

const char* reason_to_run_at_once(Needs needs) {
  if (std::ranges::any_of(needs, [](const Need& need) { return need.buffer->shared; }))
    return "memory shared through DLPack";
  return modes().immediate > 0 ? "immediate mode" : nullptr;
}

const bool hooks_set = [] {
  flush = [](c10::DeviceIndex device, const char* reason) {
    Lock lock;
    run_all(device, reason);
    if (has_held_tensors(device)) provider_of(device)->memory().wait();
    failures_on(device).raise();
  };
  flush_for = [](Buffer& buffer, Access access, const char* reason) {
    Recorder::spoil();
    flush_own(buffer.device, reason);
    Need need{&buffer, access};
    make_way({&need, 1}, nullptr);
  };
  release_unused = [](c10::DeviceIndex device) {
    run_all(device, "empty_cache");
    release_stale();
  };
  return true;
}();

}  // namespace

size_t most_written_bytes() { return std::min(size_t{2} << 30, host_capacity() / 4); }

void flush_own(c10::DeviceIndex device, const char* reason) { run_own_and_raise(device, reason); }

void flush_as_one_call(c10::DeviceIndex device, const char* reason) {
  run_own_and_raise(device, reason, Manner::OneCall);
}

void enqueue(c10::DeviceIndex device, Record&& record, Needs needs) {
  record.origin = current_origin();
  record.line = current_line();
  const char* at_once = nullptr;
  Queue* queue = nullptr;
  do {
    if ((at_once = reason_to_run_at_once(needs))) flush_own(device, at_once);
    queue = &queue_of(device, record.origin.thread);
  } while (make_way(needs, queue));
  note_uses(needs, *queue);
  queue->written += record.written_bytes;
  queue->streamed += streamed_by(record);
  // What a product may do as it reads is not to be parted from it.
  const size_t budget = most_written_bytes() * (record.outline->role == Role::Prelude ? 2 : 1);
  queue->records.push_back(std::move(record));
  if (at_once) {
    finish_round(*queue, queue->gathering, at_once, Manner::Immediate);
    provider_of(device)->memory().wait();
    failures_on(device).raise();
  } else if (queue->records.size() >= kMostRecords) {
    flush_own(device, "queue full");
  } else {
    if (queue->streamed >= kStreamedToRunAhead && !queue->running) run_ahead(*queue);
    keep_within(budget, &Queue::written, *queue, "queue full");
  }
}

void note_upload(c10::DeviceIndex device, size_t nbytes) {
  keep_within(std::min(kMostUploadedBytes, host_capacity() / 32), &Queue::uploaded, own_queue(device),
              "queue holds many uploads");
  own_queue(device).uploaded += nbytes;
  // The next model may be loaded before any op runs.
  if (nbytes >= kLargeUploadBytes) release_stale();
}

Reservation::Reservation(Needs needs, const char* reason) {
  if (needs.empty()) return;
  Recorder::spoil();
  std::bitset<kMaxDevices> devices;
  for (const Need& need : needs) devices.set(need.buffer->device);
  c10::DeviceIndex last = 0;
  do {
    for (c10::DeviceIndex device = 0; device < kMaxDevices; ++device) {
      if (devices[device]) flush_own(last = device, reason);
    }
  } while (make_way(needs, nullptr));
  // To other threads the work is a round of this one's queue, which has just been left idle.
  Queue& queue = own_queue(last);
  note_uses(needs, queue);
  round_.emplace(queue);
}

}  // namespace torch_ort
