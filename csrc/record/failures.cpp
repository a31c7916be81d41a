#include "record/failures.h"

#include "device/recovery.h"

namespace torch_ort {
namespace {

std::string message_of(const Failure& failure) {
  try {
    std::rethrow_exception(failure.error);
  } catch (const std::exception& error) {
    return plain_message(error);
  }
}

}  // namespace

FailurePtr Failures::inherited_by(const Record& record) const {
  auto waiting = by_thread_.find(record.origin.thread);
  for (const BufferPtr& buffer : std::span(record.buffers.data(), record.operand_count)) {
    bool is_outdated = waiting != by_thread_.end() && waiting->second.outdated.contains(buffer);
    if ((buffer->failure || is_outdated) && !record.writes(*buffer))
      return buffer->failure ? buffer->failure : waiting->second.failures.front();
  }
  return nullptr;
}

void Failures::skip(const Record& record, FailurePtr failure, bool if_raised_too) {
  Waiting* waiting = nullptr;
  if (!failure->was_raised || if_raised_too) {
    if (failure->was_raised) failure = std::make_shared<Failure>(failure->error);
    waiting = &by_thread_[record.origin.thread];
    if (waiting->failures.empty() || waiting->failures.back() != failure)
      waiting->failures.push_back(failure);
  }
  // Gradients and running statistics that miss a batch are as they would be on cpu, and fit to go on with.
  bool only_gathers =
      record.origin.accumulates || (!record.outline->written.empty() && !record.destinations.empty());
  record.for_each_written([&](Buffer& buffer) {
    bool is_part = !buffer.failure && record.written_bytes < buffer.nbytes;  // The rest may yet be written.
    if (!buffer.has_value && !is_part) {
      buffer.failure = failure;
      buffer.version = next_version();
      if (waiting) waiting->has_lost_gradients |= record.origin.in_backward;
    } else if (waiting) {
      if (!only_gathers) waiting->outdated.insert(pointer_to(buffer));
    } else if (!std::exchange(failure->was_warned_of, true)) {
      TORCH_WARN(name_of(record.signature->definition->op),
                 " left a tensor as it was, since an operand has no ",
                 "value after this error: ", message_of(*failure));
    }
  });
}

void Failures::raise() {
  if (by_thread_.empty()) return;
  uint64_t thread = current_origin().thread;
  std::vector<uint64_t> ended;
  for (const auto& [other, waiting] : by_thread_) {
    if (other != thread && other != kAnyThread && has_ended(other)) ended.push_back(other);
  }
  for (uint64_t other : ended) {
    if (FailurePtr failure = close(other))
      TORCH_WARN("A thread ended before it could be told of this error: ", message_of(*failure));
  }
  for (uint64_t owner : {thread, kAnyThread}) {
    if (FailurePtr failure = close(owner)) {
      abandon_step();
      std::rethrow_exception(failure->error);
    }
  }
}

FailurePtr Failures::close(uint64_t thread) {
  auto entry = by_thread_.extract(thread);
  if (!entry) return nullptr;
  const Waiting& waiting = entry.mapped();
  FailurePtr first;
  for (const FailurePtr& failure : waiting.failures) {
    if (!std::exchange(failure->was_raised, true) && !first) first = failure;
  }
  if (waiting.has_lost_gradients) forget_lost_gradients();
  return first;
}

}  // namespace torch_ort
