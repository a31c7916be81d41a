// Runs the first pieces of a queue while Python still records the rest. That pays where products only stream
// their weights, as for a token: one thread reads memory nearly as fast as two. All here needs the Lock.
//
// Where pieces are cut and what they keep depends on the records alone, never on how far the run has come.
#pragma once

#include <deque>

#include "execute/run.h"
#include "record/queue.h"
#include "runtime/side_thread.h"

namespace torch_ort {

class HeadStart : public QueueHead {
 public:
  struct Piece {
    std::vector<Record> records;
    Batch batch;
    // If it has been bound and its sessions have run, but `Run::finish` is still to be called.
    RunPool::Loan run;
  };

  // Called after each record that joins a queue with such products.
  static void advance(Queue& queue, bool may_run);

  // Waits for the piece in progress. Returns those that are not done, and puts their records before `rest`.
  std::deque<Piece> end(std::vector<Record>& rest);

 private:
  void cut(Queue& queue);
  void start_next(Queue& queue);

  std::deque<Piece> pieces_;
  // That of the first piece. Declared after them, so that it is waited for before they go.
  std::optional<SideTask> task_;
  size_t length_to_cut_at_ = 0, records_cut_ = 0;
  bool is_stalled_ = false;
};

}  // namespace torch_ort
