// Consecutive records, as one graph sees them.
#pragma once

#include <span>

#include "record/failures.h"

namespace torch_ort {

struct Batch {
  // With `keep_all`, results that nothing reads are computed too, so that a lone op needs just one session.
  // The batches that were made since the mark `later` run after this one, and may read its results.
  Batch(std::span<const Record> records, bool keep_all, uint64_t later = UINT64_MAX);

  // For the many records of a tape. Those that are alike in all numbers, as in equal layers, share them, and
  // so share their symbols in the graph.
  static Batch sharing_numbers(std::span<const Record> records);

  std::span<const Record> records;
  // The distinct buffers, in the order in which the records name them.
  c10::SmallVector<Buffer*, 8> slots;
  // Everything that the graph depends on, but for the guards on its numbers. For each record: its signature,
  // the types of its destinations and the slots of its buffers. Then, for each slot, whether it is written
  // and may be read afterwards.
  c10::SmallVector<int64_t, 24> key;

  // If they share numbers: for each record, the first that has its own.
  std::vector<int64_t> first_alike;

  Words numbers() const { return records.size() == 1 ? Words(records[0].numbers) : Words(joined_); }
  // Replaces the keys of the random ops, if they share numbers.
  void set_random_keys(Words keys);
  Words alive() const { return Words(key).last(slots.size()); }

 private:
  std::vector<int64_t> joined_;
  std::vector<size_t> key_places_;
};

// A new value for Buffer::batch, larger than all before it.
uint64_t next_mark();

// Removes the records whose results nothing can read, unless they may raise an error. Those in `after` stay.
void drop_dead(std::vector<Record>& records, std::span<const Record> after = {});

// Whether an op has failed that may keep some of `batch` from running.
bool is_touched_by_failure(const Batch& batch, const Failures& failures);

}  // namespace torch_ort
