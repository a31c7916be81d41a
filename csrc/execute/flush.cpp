#include "execute/flush.h"

#include <chrono>
#include <cstring>

#include "device/recovery.h"
#include "execute/allowance.h"
#include "execute/compiler.h"
#include "execute/freezing.h"
#include "execute/head_start.h"
#include "execute/pieces.h"
#include "execute/playback.h"
#include "execute/profiling.h"
#include "execute/repeats.h"
#include "record/modes.h"
#include "record/queue.h"
#include "record/spans.h"
#include "runtime/lock.h"

namespace torch_ort {
namespace {

auto& observer = *new Observer;
bool wants_whole_flushes = false;

// What users are told when an op cannot be built or run.
std::exception_ptr explained(std::exception_ptr error, const Record& record, const Provider& provider) {
  try {
    std::rethrow_exception(error);
  } catch (const c10::Error&) {
    return error;
  } catch (const std::exception& cause) {
    std::string what = c10::str(name_of(record.signature->definition->op), " failed on ", provider.name(),
                                ": ", plain_message(cause));
    if (is_out_of_memory(cause)) return std::make_exception_ptr(out_of_memory(what));
    return std::make_exception_ptr(c10::Error(what));
  }
}

// Whether an op only steps a lone integer, as a batch norm does to count the batch that it is about to see.
bool is_counter(const Record& record) {
  return record.buffers.size() == 2 && record.buffers[0] == record.buffers[1] &&
         record.destinations == TensorTypes{{c10::kLong, 0}};
}

// On cpu, a backward pass that never ran leaves no gradient, and the next one starts from nothing.
void start_from_zero(Buffer& gradient) {
  Block zeros = Memory::host().allocate(gradient.nbytes);
  std::memset(zeros.data(), 0, gradient.nbytes);
  gradient.hold(std::move(zeros), nullptr);
  gradient.mark_written(/*is_whole=*/true);
}

class Flush {
 public:
  Flush(Round& round, c10::DeviceIndex device, const char* reason, Manner manner)
      : round_(round),
        failures_(failures_on(device)),
        provider_(provider_of(device)),
        reason_(reason),
        manner_(manner) {}

  void run(bool may_fuse) {
    std::vector<Record>& records = round_.records;
    const size_t begun = finish_head();
    const bool is_frozen_anyway = modes().stage == Stage::Frozen && manner_ != Manner::Immediate;
    if (records.empty() || (records.size() == 1 && !records[0].tape && !is_frozen_anyway))
      return run_each(records);
    if (runs_in_pieces(*provider_)) return run_pieces(begun);
    if (!may_fuse || !run_together(Batch(records, /*keep_all=*/false), /*must_pay=*/false)) run_each(records);
  }

  bool has_failed() const { return last_failure_ != nullptr; }

 private:
  // Puts the records of a head start back before the round's, but for those of the piece that has been
  // running, if that is now done with. Returns their number.
  size_t finish_head() {
    if (!round_.head) return 0;
    std::vector<Record>& records = round_.records;
    const size_t own = records.size();
    begun_ = static_cast<HeadStart&>(*round_.head).end(records);
    if (!begun_.empty() && begun_.front().run) {
      const Batch& batch = begun_.front().batch;
      if (try_to_run(batch.records, [&] { begun_.front().run->finish(batch, provider_); })) {
        const size_t count = batch.records.size();
        begun_.pop_front();
        records.erase(records.begin(), records.begin() + count);
        for (auto& piece : begun_)
          piece.batch.records = {piece.batch.records.data() - count, piece.batch.records.size()};
      }
    }
    return records.size() - own;
  }

  void run_pieces(size_t begun) {
    std::vector<Record>& records = round_.records;
    const std::span<Record> rest = std::span(records).subspan(begun);
    earn_allowance(rest);
    const std::vector<Batch> pieces = cut_into_pieces(rest);
    for (const HeadStart::Piece& piece : begun_) run_piece(piece.batch);
    for (const Batch& piece : pieces) {
      if (run_piece(piece)) continue;
      Playback::spell_out(records);
      return run_each(records);
    }
  }

  // Returns false for a tape that could not run as one graph.
  bool run_piece(const Batch& piece) {
    std::vector<Record>& records = round_.records;
    const std::span<Record> own(records.begin() + (piece.records.data() - records.data()),
                                piece.records.size());
    if (own.data() != records.data()) let_signals_in();
    if (own[0].tape ? run_tape(piece) : own.size() > 1 && run_together(piece, /*must_pay=*/true)) {
      std::ranges::for_each(own, retire);
    } else if (own[0].tape) {
      return false;
    } else {
      run_each(own);
    }
    return true;
  }

  static void retire(Record& record) {
    record.outline = nullptr;
    record.tape = nullptr;
    record.buffers.clear();  // Frees the temporaries that it was the last to read.
  }

  void run_each(std::span<Record> records) {
    for (Record& record : records) {
      if (round_.records.size() > 1) let_signals_in();
      FailurePtr failure = reason_to_skip(record, &record == &round_.records.back() ? nullptr : &record + 1);
      if (failure || (failure = run_alone(record))) skip(record, failure);
      retire(record);
    }
  }

  void let_signals_in() {
    const auto now = std::chrono::steady_clock::now();
    if (!signals_checked_) signals_checked_ = now;
    if (now - *signals_checked_ > kTimeBetweenSignalChecks) {
      signals_checked_ = now;
      pool_.reset();
      check_signals();
    }
    check_in_charge();
  }

  void check_in_charge() const {
    if (round_.was_taken_over()) throw TakenOver{};
  }

  bool is_part_of_the_call(const Record& record) const {
    return manner_ == Manner::OneCall && record.origin.thread == current_origin().thread;
  }

  FailurePtr reason_to_skip(const Record& record, const Record* next) const {
    FailurePtr waiting = failures_.waiting_for(record.origin.thread);
    if (waiting && is_part_of_the_call(record)) return waiting;
    if (waiting && is_counter(record) && (!next || failures_.inherited_by(*next))) return waiting;
    return failures_.inherited_by(record);
  }

  void skip(const Record& record, const FailurePtr& failure) {
    // Training that went on from a result with no value would otherwise learn nothing, and say nothing.
    failures_.skip(record, failure,
                   /*if_raised_too=*/record.origin.in_backward || is_part_of_the_call(record));
    last_failure_ = failure;
  }

  bool run_together(const Batch& batch, bool must_pay) {
    if (is_touched_by_failure(batch, failures_)) return false;
    Choice choice = must_pay ? already_built(batch, *provider_) : Choice();
    if (!choice.run) {
      pool_.reset();
      choice = choose_for_sequence(batch, provider_, must_pay);
    }
    check_in_charge();
    return choice.run && try_to_run(batch.records, [&] { run(batch, choice); });
  }

  bool run_tape(const Batch& call) {
    return !is_touched_by_failure(call, failures_) &&
           Playback::run_as_one(call.records[0], *provider_, [&](const Batch& batch, const Choice& choice) {
             return try_to_run(call.records, [&] { run(batch, choice); });
           });
  }

  // Returns whether `records` are done with.
  bool try_to_run(std::span<const Record> records, c10::function_ref<void()> run_all) {
    try {
      run_all();
    } catch (const PartlyUpdated& partly) {
      auto failure = std::make_shared<Failure>(explained(partly.cause, records.back(), *provider_));
      for (const Record& record : records) skip(record, failure);
    } catch (const std::exception&) {
      return false;  // Nothing was written. Op by op finds which op failed, and spares the others.
    }
    return true;
  }

  FailurePtr run_alone(const Record& record) {
    std::exception_ptr error;
    try {
      Batch batch({&record, 1}, /*keep_all=*/true);
      Choice choice = already_built(batch, *provider_);
      if (!choice.run) {
        pool_.reset();
        choice = choose_for_op(batch, provider_);
      }
      check_in_charge();
      if (Buffer* lost = choice.run->executable().failed_input(batch)) {
        if (!record.origin.accumulates) return lost->failure;
        start_from_zero(*lost);
      }
      try {
        run(batch, choice);
        return nullptr;
      } catch (const FailedCheck& check) {
        pool_.reset();
        error = diagnose(batch, check.index);
      }
    } catch (const PartlyUpdated& partly) {
      error = partly.cause;
    } catch (const std::exception&) {
      error = std::current_exception();
    }
    check_in_charge();
    error = explained(error, record, *provider_);
    if (manner_ != Manner::Immediate) return std::make_shared<Failure>(error);
    abandon_step();
    std::rethrow_exception(error);
  }

  void run(const Batch& batch, const Choice& choice) {
    // A copy, as another thread may replace it meanwhile.
    if (Observer observe = observer) {
      const Timed timed("watching");
      pool_.reset(), observe(id_, reason_, batch, choice);
    }
    check_in_charge();
    const bool is_among_others = round_.records.size() > 1 || batch.records.size() > 1;
    const bool is_unfused =
        is_among_others && batch.records.size() == 1 && batch.records[0].outline->role != Role::Product;
    const Timed timed(is_unfused ? "unfused" : "run");
    run_for_profiler(batch,
                     [&] { choice.run->execute(batch, provider_, is_among_others ? &pool_ : nullptr); });
  }

  static inline int64_t count_ = 0;
  Round& round_;
  Failures& failures_;
  std::shared_ptr<Provider> provider_;
  const char* reason_;
  Manner manner_;
  FailurePtr last_failure_;
  std::deque<HeadStart::Piece> begun_;
  std::optional<std::chrono::steady_clock::time_point> signals_checked_;
  // It stays awake from one large run to the next, but not while Python runs.
  std::optional<AwakePool> pool_;
  int64_t id_ = ++count_;
};

bool flush_records(Round& round, c10::DeviceIndex device, const char* reason, Manner manner, bool may_fuse) {
  const Timed timed("flush", reason, round.records);
  if (!runs_in_pieces(*provider_of(device))) Playback::spell_out(round.records);
  // Which storages are alive is read before the Lock is first let go. After that, the next round may gather
  // readers of a result that then dies.
  if (manner != Manner::Immediate) drop_dead(round.records);
  Flush flush(round, device, reason, manner);
  flush.run(may_fuse);
  if (manner != Manner::Immediate) provider_of(device)->memory().age_cache();
  return flush.has_failed();
}

void give_head_start(Queue& queue) {
  if (runs_in_pieces(*provider_of(queue.device)))
    HeadStart::advance(queue, /*may_run=*/!observer && !is_profiled());
}

const bool hooks_set =
    (run_records = flush_records, run_ahead = give_head_start, release_stale = drop_stale_constants, true);

}  // namespace

bool runs_in_pieces(const Provider& provider) {
  return provider.is_cpu() && modes().stage == Stage::AsItRecurs && !wants_whole_flushes;
}

void set_observer(Observer replacement, bool keeps_flushes_whole) {
  Lock lock;
  observer = std::move(replacement);
  wants_whole_flushes = keeps_flushes_whole;
}

}  // namespace torch_ort
