// Decides whether a graph is worth building yet. It counts estimates and reads no clock, so that a program
// rounds the same way each time that it is run. All here needs the Lock.
#pragma once

#include "execute/batch.h"

namespace torch_ort {

// What running a sequence op by op has cost so far, beyond what one graph would have.
struct Regret {
  int64_t runs = 0, microseconds = 0;
  // The runs that came as many ops after the last as that did after the one before it.
  int64_t even_runs = 0, last_seen = 0, last_gap = 0;
  // Whether nearly all ops between its last two runs found a graph.
  bool is_rare = false;
  int64_t last_missed = 0;

  void add_run(const Batch& batch);
};

// Whether to build a graph for `batch` now: if it has recurred and its regret has paid for it, or the
// process's allowance for trying graphs out does. A share of all work refills that. It is not spent on a rare
// variant in a loop that is otherwise built.
bool pay_for_graph(const Batch& batch, const Regret& regret);
void earn_allowance(std::span<const Record> records);
void renew_allowance();

}  // namespace torch_ort
