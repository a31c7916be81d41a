// A stream whose work is done at once but counts as pending until it is waited for, so that a missing wait
// fails every time.
#pragma once

#include <cstddef>
#include <vector>

#include "../api.h"

namespace test_ep::pretend {

enum class Access { kRead, kWrite };

// What a stream has been given to do. Null stands for the host, whose work is never pending.
struct Queue;

// ORT asks a factory, not a session, whether it has streams, so every session gets one. It has no queue, and
// so changes nothing, unless it is `late` or until a session with the option `stream` runs on it.
OrtSyncStreamImpl* new_stream(Api api, bool late);

// The queue of a stream, which may be null or another provider's.
Queue* queue_of(Api api, OrtSyncStream* stream);
// The queue of the stream on which a kernel runs. `late` gives that stream one if it has none.
Queue* queue_of(Api api, const OrtKernelContext* context, bool late);

// Records an access to the allocation behind a handle. Throws if it conflicts with one that is pending on
// another queue, and was not waited for. Two reads do not conflict.
void touch(Queue* queue, const void* handle, Access access);

// Writes `bytes` to the host's `target` when the queue is next waited for.
void deliver_later(Queue* queue, std::vector<std::byte> bytes, void* target);

void wait_for(Queue* queue);

}  // namespace test_ep::pretend
