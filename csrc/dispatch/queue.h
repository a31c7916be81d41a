// Each device's ops wait here until a value is needed. `flush` (device/devices.h) runs them.
#pragma once

#include <functional>

#include "dispatch/programs.h"

namespace torch_ort {

// Runs the op at once in immediate mode, or if it touches memory that is shared. Needs the Lock.
void enqueue(c10::DeviceIndex device, Record record);

// Bounds the memory that queued ops keep alive. Call it before an upload. Needs the Lock.
void note_upload(c10::DeviceIndex device, size_t nbytes);

// A flush of ops that make one call, as an optimizer's step does. As on cpu, none runs after one that fails.
void flush_as_one_call(c10::DeviceIndex device, const char* reason);

// Told of each program just before it runs: which flush this is, what caused it, and what runs.
using Observer = std::function<void(int64_t flush, const char* reason, const Batch&, const Choice&)>;
void set_observer(Observer observer);

}  // namespace torch_ort
