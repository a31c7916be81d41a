// Calls a tape again. A long one becomes a single record, which runs as one graph. A short one queues its
// records, which then fuse with their neighbours. All here needs the Lock.
#pragma once

#include "execute/run.h"
#include "record/tape.h"

namespace torch_ort {

class Playback : public Tape, public std::enable_shared_from_this<Playback> {
 public:
  explicit Playback(Tape tape);

  // `inputs` must have the layouts, and share the storages, that those of the recorded call did.
  std::vector<at::Tensor> play(std::span<const at::Tensor> inputs);

  // For a record that stands for a tape: calls `run` with all its ops and their executable, if that is still
  // there. Returns whether that returned true.
  static bool run_as_one(const Record& call, Provider& provider,
                         c10::function_ref<bool(const Batch&, const Choice&)> run);

  // Replaces each such record by those that it stands for.
  static void spell_out(std::vector<Record>& records);

 private:
  std::vector<at::Tensor> make_outputs(std::span<const at::Tensor> inputs,
                                       std::vector<BufferPtr>& buffers) const;
  void add_temporaries(std::vector<BufferPtr>& buffers, bool alive) const;
  bool find_graph();
  void queue_as_one(std::span<const BufferPtr> buffers);
  void queue_each(std::vector<BufferPtr>& buffers) const;

  // The slots that outlast a call, in the order of the single record's buffers, and what that is like.
  std::vector<int> kept_;
  size_t operand_count_ = 0, kept_bytes_ = 0, random_ops_ = 0;
  std::shared_ptr<const Outline> outline_;
  bool suits_one_graph_ = false;
  const Provider* has_graph_on_ = nullptr;
  // Of `records`, unless a run has it.
  std::unique_ptr<Batch> spare_batch_;
};

}  // namespace torch_ort
