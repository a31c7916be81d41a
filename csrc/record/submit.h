// When a record joins its thread's queue, and when that queue runs.
#pragma once

#include <optional>

#include "record/conflicts.h"

namespace torch_ort {

// Runs the op at once in immediate mode, or if it touches memory that is shared. Needs the Lock.
void enqueue(c10::DeviceIndex device, Record&& record, Needs needs);

// One graph cannot be interrupted, so the work that waits is bounded too.
size_t most_written_bytes();

// Bounds the memory that queued ops keep alive. Call it before an upload. Needs the Lock.
void note_upload(c10::DeviceIndex device, size_t nbytes);

// Like `flush`, but leaves alone what other living threads have queued.
void flush_own(c10::DeviceIndex device, const char* reason);

// The same for ops that make one call, as an optimizer's step does. As on cpu, none runs after one that
// fails.
void flush_as_one_call(c10::DeviceIndex device, const char* reason);

// Flushes, and then keeps buffers for work that is not queued and may let go of the Lock. Needs the Lock.
class Reservation {
 public:
  Reservation(Needs needs, const char* reason);

 private:
  std::optional<Round> round_;
};

}  // namespace torch_ort
