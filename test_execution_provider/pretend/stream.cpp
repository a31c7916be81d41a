#include "stream.h"

#include <algorithm>
#include <cstring>
#include <deque>
#include <map>
#include <mutex>
#include <string>
#include <unordered_map>

#include "../counters.h"

namespace test_ep::pretend {
namespace {

// Numbers all work in the order in which it was given, from 1.
using Ticket = uint64_t;
// For each queue, the last work that is known to come first. A queue that has ended has nothing pending, and
// one that takes its address has only later tickets.
using Clock = std::map<const Queue*, Ticket>;

}  // namespace

struct Queue {
  struct Pending {
    Ticket access = 0, write = 0;
  };
  struct Delivery {
    Ticket ticket;
    std::vector<std::byte> bytes;
    void* target;
  };

  std::unordered_map<const void*, Pending> pending;
  std::deque<Delivery> deliveries;
  Clock follows;
};

namespace {

struct Device {
  std::mutex mutex;
  Ticket last_ticket = 0;
  // Both by the handle of the stream.
  std::unordered_map<const void*, bool> is_late;
  std::map<const void*, std::unique_ptr<Queue>> queues;
};

// Never destroyed: ORT may release streams at exit, after this library's static destructors have run.
Device& the_device() {
  static Device& device = *new Device;
  return device;
}

// The next five need the device's mutex.
Queue* find_queue(const void* handle) {
  const auto found = the_device().queues.find(handle);
  return found == the_device().queues.end() ? nullptr : found->second.get();
}

// Only a stream that is given work gets a queue: ORT creates one for each session, even if all runs bring
// theirs.
Queue* queue_for_work(const void* handle, bool late) {
  if (Queue* queue = find_queue(handle)) return queue;
  const auto found = the_device().is_late.find(handle);
  if (found == the_device().is_late.end() || !(late || found->second)) return nullptr;
  ++counters.streams;
  return the_device().queues.emplace(handle, std::make_unique<Queue>()).first->second.get();
}

Ticket ticket_in(const Clock& clock, const Queue* queue) {
  const auto found = clock.find(queue);
  return found == clock.end() ? 0 : found->second;
}

Clock clock_now(const Queue* queue) {
  if (!queue) return {};
  Clock clock = queue->follows;
  clock[queue] = the_device().last_ticket;
  return clock;
}

void finish(const Clock& clock) {
  if (clock.empty()) return;
  ++counters.waits;
  for (const auto& [handle, queue] : the_device().queues) {
    const Ticket done = ticket_in(clock, queue.get());
    std::erase_if(queue->pending, [&](const auto& entry) { return entry.second.access <= done; });
    for (auto& [block, pending] : queue->pending) {
      if (pending.write <= done) pending.write = 0;
    }
    for (auto& due = queue->deliveries; !due.empty() && due.front().ticket <= done; due.pop_front()) {
      std::memcpy(due.front().target, due.front().bytes.data(), due.front().bytes.size());
    }
  }
}

class Notification : public OrtSyncNotificationImpl {
 public:
  Notification(Api api, const void* stream) : OrtSyncNotificationImpl{}, api_(api), stream_(stream) {
    ort_version_supported = ORT_API_VERSION;
    Release = [](OrtSyncNotificationImpl* self) noexcept { delete static_cast<Notification*>(self); };
    Activate = [](OrtSyncNotificationImpl* self) noexcept {
      auto& notification = *static_cast<Notification*>(self);
      return notification.api_.guard([&] { notification.activate(); });
    };
    WaitOnDevice = [](OrtSyncNotificationImpl* self, OrtSyncStream* consumer) noexcept {
      const auto& notification = *static_cast<Notification*>(self);
      return notification.api_.guard([&] { notification.wait(queue_of(notification.api_, consumer)); });
    };
    WaitOnHost = [](OrtSyncNotificationImpl* self) noexcept {
      const auto& notification = *static_cast<Notification*>(self);
      return notification.api_.guard([&] { notification.wait(nullptr); });
    };
  }

 private:
  void activate() {
    const std::lock_guard lock(the_device().mutex);
    clock_ = clock_now(find_queue(stream_));
  }

  void wait(Queue* consumer) const {
    const std::lock_guard lock(the_device().mutex);
    if (!consumer) return finish(clock_);
    for (const auto& [queue, ticket] : clock_) {
      consumer->follows[queue] = std::max(consumer->follows[queue], ticket);
    }
  }

  Api api_;
  const void* stream_;
  Clock clock_;
};

class Stream : public OrtSyncStreamImpl {
 public:
  Stream(Api api, bool late) : OrtSyncStreamImpl{}, api_(api) {
    ort_version_supported = ORT_API_VERSION;
    Release = [](OrtSyncStreamImpl* self) noexcept { delete static_cast<Stream*>(self); };
    GetHandle = [](OrtSyncStreamImpl* self) noexcept -> void* { return self; };
    OnSessionRunEnd = [](OrtSyncStreamImpl*) noexcept -> OrtStatus* { return nullptr; };
    CreateNotification = [](OrtSyncStreamImpl* self, OrtSyncNotificationImpl** notification) noexcept {
      const Api api = static_cast<Stream*>(self)->api_;
      return api.guard([&] { *notification = new Notification(api, self); });
    };
    Flush = [](OrtSyncStreamImpl* self) noexcept {
      return static_cast<Stream*>(self)->api_.guard([&] {
        const std::lock_guard lock(the_device().mutex);
        finish(clock_now(find_queue(self)));
      });
    };
    const std::lock_guard lock(the_device().mutex);
    the_device().is_late[GetHandle(this)] = late;
  }

  // Copies to the host that no one waited for are dropped, as their targets may be gone.
  ~Stream() {
    const std::lock_guard lock(the_device().mutex);
    the_device().is_late.erase(GetHandle(this));
    the_device().queues.erase(GetHandle(this));
  }

 private:
  Api api_;
};

}  // namespace

OrtSyncStreamImpl* new_stream(Api api, bool late) { return new Stream(api, late); }

Queue* queue_of(Api api, OrtSyncStream* stream) {
  if (!stream) return nullptr;
  const void* handle = api.ort.SyncStream_GetHandle(stream);
  const std::lock_guard lock(the_device().mutex);
  return queue_for_work(handle, false);
}

Queue* queue_of(Api api, const OrtKernelContext* context, bool late) {
  void* handle = nullptr;
  api.check(api.ort.KernelContext_GetGPUComputeStream(context, &handle));
  const std::lock_guard lock(the_device().mutex);
  return queue_for_work(handle, late);
}

void touch(Queue* queue, const void* handle, Access access) {
  if (!handle) return;
  const bool writes = access == Access::kWrite;
  Device& device = the_device();
  const std::lock_guard lock(device.mutex);
  for (const auto& [stream, other] : device.queues) {
    if (other.get() == queue) continue;
    const auto found = other->pending.find(handle);
    if (found == other->pending.end()) continue;
    const Ticket awaited = queue ? ticket_in(queue->follows, other.get()) : 0;
    if ((writes ? found->second.access : found->second.write) <= awaited) continue;
    ++counters.races;
    throw std::runtime_error(std::string(EP_NAME " found a race: ") +
                             (queue ? "a second stream " : "the host ") + (writes ? "writes" : "reads") +
                             " memory that a stream may still be " +
                             (found->second.write > awaited ? "writing" : "reading") +
                             ". Wait for that stream first, or give it this work too.");
  }
  if (!queue) return;
  Queue::Pending& pending = queue->pending[handle];
  pending.access = ++device.last_ticket;
  if (writes) pending.write = pending.access;
}

void deliver_later(Queue* queue, std::vector<std::byte> bytes, void* target) {
  // What the target held may happen to be right. These bits are NaN as a float and -1 as an integer.
  std::memset(target, 0xff, bytes.size());
  const std::lock_guard lock(the_device().mutex);
  queue->deliveries.push_back({++the_device().last_ticket, std::move(bytes), target});
}

void wait_for(Queue* queue) {
  const std::lock_guard lock(the_device().mutex);
  finish(clock_now(queue));
}

}  // namespace test_ep::pretend
