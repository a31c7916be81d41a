#include "record/queue.h"

#include <array>

#include "runtime/lock.h"

namespace torch_ort {
namespace {

// Building a graph takes about a millisecond an op, which a full queue of smaller ops than this never repays.
constexpr size_t kLeastBytesPerOpToFuse = 16 << 10;

auto& all_queues = *new std::array<std::list<Queue>, kMaxDevices>;
auto& all_failures = *new std::array<Failures, kMaxDevices>;
thread_local int rounds_on_this_thread = 0;

// Ends this thread's round, and puts the records that have not run back at the head of the queue.
void put_back(Queue& queue) {
  const std::vector<Record>& records = *queue.running;
  auto rest = std::ranges::find_if(records, [](const Record& record) { return record.outline != nullptr; });
  queue.records.insert(queue.records.begin(), rest, records.end());
  queue.running = nullptr;
  wake_waiters();
}

// Returns whether any op failed.
bool run_round(Queue& queue, const char* reason, Manner manner, bool may_fuse) {
  WithoutGil without_gil;
  Round round(queue);
  try {
    return run_records(round, queue.device, reason, manner, may_fuse);
  } catch (const Interrupted& interrupted) {
    if (!round.was_taken_over()) put_back(queue);
    std::rethrow_exception(interrupted.cause);
  } catch (const TakenOver&) {
    return false;
  }
}

void run_queue(Queue& queue, const char* reason, Manner manner) {
  if (queue.running) put_back(queue);
  bool may_fuse =
      queue.records.size() < kMostRecords || queue.written > kMostRecords * kLeastBytesPerOpToFuse;
  queue.uploaded = queue.written = queue.streamed = 0;
  if (queue.records.empty()) {
    queue.finished = queue.gathering++;
    return;
  }
  bool has_failed = run_round(queue, reason, manner, may_fuse);
  release_stale();
  // If memory ran out, whoever handles that needs some.
  if (has_failed) Memory::host().empty_cache();
}

}  // namespace

std::list<Queue>& queues_on(c10::DeviceIndex device) { return all_queues[device]; }

Failures& failures_on(c10::DeviceIndex device) { return all_failures[device]; }

Queue& queue_of(c10::DeviceIndex device, uint64_t thread) {
  std::list<Queue>& queues = all_queues[device];
  if (auto own = std::ranges::find(queues, thread, &Queue::thread); own != queues.end()) return *own;
  auto left = std::ranges::find_if(queues, [](const Queue& q) { return q.is_idle() && has_ended(q.thread); });
  Queue& queue = left == queues.end() ? queues.emplace_back() : *left;
  queue.device = device;
  queue.thread = thread;
  return queue;
}

Round::Round(Queue& queue) : queue_(queue), number_(queue.gathering++) {
  records.swap(queue.records);
  head.swap(queue.head);
  queue.running = &records;
  queue.runner = std::this_thread::get_id();
  ++rounds_on_this_thread;
}

Round::~Round() {
  --rounds_on_this_thread;
  if (was_taken_over()) return;
  queue_.running = nullptr;
  queue_.finished = number_;
  wake_waiters();
  records.clear();
  if (queue_.records.empty()) records.swap(queue_.records);  // Keeps the capacity.
}

bool Round::is_on_this_thread() { return rounds_on_this_thread > 0; }

void finish_round(Queue& queue, uint64_t round, const char* reason, Manner manner) {
  while (queue.finished < round) {
    if (queue.running && queue.runner != std::this_thread::get_id()) {
      wait_for_another_thread();
    } else {
      // It runs again only if a signal's handler took the round over, and was itself interrupted.
      run_queue(queue, reason, std::exchange(manner, Manner::Deferred));
    }
  }
}

void wait_for_another_thread() {
  thread_local std::chrono::steady_clock::time_point checked;
  wait_unlocked(kTimeBetweenSignalChecks);
  auto now = std::chrono::steady_clock::now();
  if (now - checked < kTimeBetweenSignalChecks) return;
  checked = now;
  try {
    check_signals();
  } catch (const Interrupted& interrupted) {
    std::rethrow_exception(interrupted.cause);
  }
}

}  // namespace torch_ort
