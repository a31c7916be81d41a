// Runs the records that a queue has gathered, as one graph or one by one.
#pragma once

#include "dispatch/failures.h"

namespace torch_ort {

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

enum class Manner {
  Deferred,
  // Nothing runs after an op of the calling thread that fails.
  OneCall,
  // The lone op is being called, and throws its own error.
  Eager,
};

// Leaves in `records` those that have not run, if interrupted. Errors wait in `queue.failures`, but for an
// eager op's own. Returns whether any op failed.
bool run_records(Queue& queue, std::vector<Record>& records, std::shared_ptr<Provider> provider,
                 const char* reason, Manner manner, bool may_fuse);

}  // namespace torch_ort
