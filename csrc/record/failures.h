// The errors of a device's ops, from when a flush finds them until they are raised.
#pragma once

#include <map>
#include <set>

#include "record/record.h"

namespace torch_ort {

class Failures {
 public:
  // The first failure that a thread has yet to be told of, if any.
  FailurePtr waiting_for(uint64_t thread) const {
    auto found = by_thread_.find(thread);
    return found == by_thread_.end() ? nullptr : found->second.failures.front();
  }

  // The failure behind an operand that the record only reads, if there is one.
  FailurePtr inherited_by(const Record& record) const;

  // Notes that a record has not run, because of `failure`. A tensor that has a value keeps it. If the failure
  // has been raised already, it is raised again only `if_raised_too`.
  void skip(const Record& record, FailurePtr failure, bool if_raised_too);

  // Throws the first of this thread's errors. On cpu that one would have kept the others from happening.
  void raise();

 private:
  struct Waiting {
    std::vector<FailurePtr> failures;
    // Tensors that missed a write. Until the thread knows, nothing that it computes from them counts.
    std::set<BufferPtr> outdated;
    bool has_lost_gradients = false;
  };

  // Counts a thread's failures as raised, and returns the first that was not so far.
  FailurePtr close(uint64_t thread);

  std::map<uint64_t, Waiting> by_thread_;
};

}  // namespace torch_ort
