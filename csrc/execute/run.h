// The state of one run of an executable. All here needs the Lock.
#pragma once

#include "execute/executable.h"

namespace torch_ort {

// Thrown by a run whose data fails a check, such as that an index is in range.
struct FailedCheck : std::exception {
  explicit FailedCheck(int index) : index(index) {}
  int index;
};

// Thrown by a run that failed while it updated storages in place. Its ops must not run again.
struct PartlyUpdated {
  std::exception_ptr cause;
};

class Run {
 public:
  explicit Run(const Executable& executable)
      : executable_(executable), ports_(executable.plan().ports), bindings_(ports_.size()) {}

  const Executable& executable() const { return executable_; }

  // Takes the numbers of `batch`, and says whether the executable is right for them.
  bool accepts(const Batch& batch) {
    return executable_.plan().formulas.evaluate(batch.numbers(), registers_);
  }

  // Runs the batch that it last accepted. Changes no storage if it throws anything but PartlyUpdated.
  // If it is large, it leaves the `pool` of the flush that it is part of awake.
  void execute(const Batch& batch, const std::shared_ptr<Provider>& provider, std::optional<AwakePool>* pool);

  // The same in three steps, of which the second needs no Lock. The last throws what that met.
  void bind(const Batch& batch, const std::shared_ptr<Provider>& provider);
  void run_sessions() noexcept;
  void finish(const Batch& batch, const std::shared_ptr<Provider>& provider);
  bool has_succeeded() const { return !error_; }

 private:
  void bind(size_t port, const Batch& batch, const std::shared_ptr<Provider>& provider);
  void bind_codes(size_t port, const Batch& batch, const std::shared_ptr<Provider>& provider);
  void bind_grown(size_t port, const Batch& batch);
  void free_blocks();
  void check(const Wiring& wiring) const;
  void commit(size_t port, const Batch& batch, const std::shared_ptr<Provider>& provider);

  const Executable& executable_;
  const std::vector<Port>& ports_;
  c10::SmallVector<int64_t, 0> registers_;
  std::vector<Binding> bindings_;
  std::exception_ptr error_;
  // That of the session that it came from, if any.
  const Wiring* failed_ = nullptr;
};

// An executable with its Runs that no thread is using. One that is used again keeps most of its ORT values.
class RunPool : public std::enable_shared_from_this<RunPool> {
 public:
  struct GiveBack {
    std::shared_ptr<RunPool> pool;
    void operator()(Run* run) const { pool->spare_.emplace_back(run); }
  };
  // It keeps the executable alive, which a cache may drop meanwhile.
  using Loan = std::unique_ptr<Run, GiveBack>;

  explicit RunPool(std::unique_ptr<const Executable> executable) : executable_(std::move(executable)) {}

  const Executable& executable() const { return *executable_; }

  // A Run that has accepted `batch`, or null if the guards do not hold.
  Loan lend(const Batch& batch);

 private:
  std::unique_ptr<const Executable> executable_;
  std::vector<std::unique_ptr<Run>> spare_;
  size_t run_count_ = 0;
};

// What is to run a batch, if anything.
struct Choice {
  RunPool::Loan run;
  bool is_new = false, is_frozen = false;
};

}  // namespace torch_ort
