// Consecutive records, as one graph sees them.
#pragma once

#include <span>

#include "record/record.h"

namespace torch_ort {

struct Batch {
  // With `keep_all`, results that nothing reads are computed too, so that a lone op needs just one session.
  // The batches that were made since the mark `later` run after this one, and may read its results.
  Batch(std::span<const Record> records, bool keep_all, uint64_t later = UINT64_MAX);

  std::span<const Record> records;
  // The distinct buffers, in the order in which the records name them.
  c10::SmallVector<Buffer*, 8> slots;
  // Everything that the graph depends on, but for the guards on its numbers. For each record: its signature,
  // the types of its destinations and the slots of its buffers. Then, for each slot, whether it is written
  // and may be read afterwards.
  c10::SmallVector<int64_t, 24> key;

  Words numbers() const { return records.size() == 1 ? Words(records[0].numbers) : Words(joined_); }
  // For a batch of several records.
  void set_number(size_t place, int64_t number) { joined_[place] = number; }
  Words alive() const { return Words(key).last(slots.size()); }

 private:
  std::vector<int64_t> joined_;
};

// A new value for Buffer::batch, larger than all before it.
uint64_t next_mark();

// Removes the records whose results nothing can read, unless they may raise an error.
void drop_dead(std::vector<Record>& records);

}  // namespace torch_ort
