// The records of one thread on one device, which wait until a value is needed. All here needs the Lock.
#pragma once

#include <chrono>
#include <list>
#include <thread>

#include "record/failures.h"

namespace torch_ort {

// Records that have been taken from the front of a queue to run early (execute/head_start.h).
struct QueueHead {
  virtual ~QueueHead() = default;
};

// Any thread may run it, one at a time, while its own goes on adding records for the next round.
struct Queue : Progress {
  c10::DeviceIndex device = 0;
  // As in Origin.
  uint64_t thread = 0;
  std::vector<Record> records;
  // There are further records whenever there is a head.
  std::unique_ptr<QueueHead> head;
  // In bytes, since the last round began. Those that are streamed are weights that meet only a few rows.
  size_t uploaded = 0, written = 0, streamed = 0;
  // The records of the round in progress. Python may run a signal handler in the middle of it, and if that
  // flushes too, it takes over those that have not run.
  const std::vector<Record>* running = nullptr;
  std::thread::id runner;

  bool is_idle() const { return records.empty() && !running; }
};

// They are never freed, as buffers point to them. An idle one passes from a thread that has ended to a new
// one.
std::list<Queue>& queues_on(c10::DeviceIndex device);
Queue& queue_of(c10::DeviceIndex device, uint64_t thread);

Failures& failures_on(c10::DeviceIndex device);

// While one exists, this thread runs what a queue had gathered, and whoever needs its results waits.
class Round {
 public:
  explicit Round(Queue& queue);
  ~Round();
  Round(const Round&) = delete;
  Round& operator=(const Round&) = delete;

  bool was_taken_over() const { return queue_.running != &records; }
  static bool is_on_this_thread();

  // One that has run has no outline.
  std::vector<Record> records;
  std::unique_ptr<QueueHead> head;

 private:
  Queue& queue_;
  uint64_t number_;
};

enum class Manner {
  Deferred,
  // Nothing runs after an op of the calling thread that fails.
  OneCall,
  // The lone op is being called, and throws its own error.
  Immediate,
};

// Returns when a queue has finished that round: runs it, or waits for the thread that does. Errors of ops
// wait in `failures_on`. Other threads may take the Lock meanwhile.
void finish_round(Queue& queue, uint64_t round, const char* reason, Manner manner = Manner::Deferred);

// Lets go of the Lock until another thread has finished something. Throws what a signal's handler raises.
void wait_for_another_thread();

// Ends a round whose records another has taken over.
struct TakenOver {};

// Ctrl-C, or another signal's exception, during a call to Python. It is no fault of the ops in hand.
struct Interrupted {
  std::exception_ptr cause;
};

inline constexpr auto kTimeBetweenSignalChecks = std::chrono::milliseconds(50);

// Runs the handlers of the signals that have arrived, and may throw Interrupted. The bindings set this hook.
inline void (*check_signals)();

// execute/flush.cpp sets these three.

// Returns whether any op failed. Only an immediate op throws its error.
inline bool (*run_records)(Round& round, c10::DeviceIndex device, const char* reason, Manner manner,
                           bool may_fuse);

// Lets the first records of a queue begin to run.
inline void (*run_ahead)(Queue& queue);

// Frees what was built around weights that have since been changed or freed.
inline void (*release_stale)();

// A queue with this many records is full.
inline constexpr size_t kMostRecords = 8192;

}  // namespace torch_ort
