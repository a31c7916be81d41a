// Keeps the queues independent of each other: two of them may share a buffer only if both just read it. So
// they may run in any order, or at once. All here needs the Lock.
#pragma once

#include <span>

#include "record/queue.h"

namespace torch_ort {

// What a thread is about to do with a buffer.
struct Need {
  Buffer* buffer;
  Access access;
  c10::ScalarType dtype = c10::ScalarType::Undefined;
};

using Needs = std::span<const Need>;

// Finishes the rounds that must come before `needs`. `own` is the queue that they will join, or null for the
// host's own access. Returns whether it had to let go of the Lock, after which the caller must look again.
bool make_way(Needs needs, const Queue* own);

// Notes that the round which `queue` is gathering has these needs.
void note_uses(Needs needs, Queue& queue);

}  // namespace torch_ort
