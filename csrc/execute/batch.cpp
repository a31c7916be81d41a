#include "execute/batch.h"

#include <map>

namespace torch_ort {

uint64_t next_mark() {
  static uint64_t last = 0;
  return ++last;
}

Batch::Batch(std::span<const Record> records, bool keep_all, uint64_t later) : records(records) {
  const uint64_t mark = next_mark();
  size_t words = 0, numbers = 0;
  for (const Record& record : records) {
    words += 2 + record.destinations.size() + 2 * record.buffers.size();
    numbers += record.numbers.size();
  }
  key.reserve(words);
  if (records.size() > 1) joined_.reserve(numbers);
  struct Fate {
    bool is_read_later, is_written = false;
  };
  c10::SmallVector<Fate, 256> fates;
  for (const Record& record : records) {
    key.append({record.signature->id, static_cast<int64_t>(record.destinations.size())});
    for (TensorType type : record.destinations) key.push_back(type.word());
    for (const BufferPtr& buffer : record.buffers) {
      if (uint64_t before = std::exchange(buffer->batch, mark); before != mark) {
        buffer->slot = static_cast<int>(slots.size());
        slots.push_back(buffer.get());
        fates.push_back({keep_all || buffer->alive || before > later});
      }
      key.push_back(buffer->slot);
    }
    record.for_each_written([&](Buffer& buffer) { fates[buffer.slot].is_written = true; });
    if (records.size() > 1) joined_.insert(joined_.end(), record.numbers.begin(), record.numbers.end());
  }
  for (Fate fate : fates) key.push_back(fate.is_written && fate.is_read_later);
}

Batch Batch::sharing_numbers(std::span<const Record> records) {
  Batch batch(records, /*keep_all=*/false);
  batch.joined_ = {};
  std::map<std::vector<int64_t>, int64_t> firsts;
  for (int64_t index = 0; const Record& record : records) {
    std::vector<int64_t> kind{record.signature->id, record.outline->is_random ? index : -1};
    for (TensorType type : record.destinations) kind.push_back(type.word());
    kind.insert(kind.end(), record.numbers.begin(), record.numbers.end());
    const auto [first, is_new] = firsts.try_emplace(std::move(kind), index++);
    batch.first_alike.push_back(first->second);
    if (record.outline->is_random) batch.key_places_.push_back(batch.joined_.size());
    if (is_new) batch.joined_.insert(batch.joined_.end(), record.numbers.begin(), record.numbers.end());
  }
  batch.key.insert(batch.key.end() - batch.slots.size(), batch.first_alike.begin(), batch.first_alike.end());
  return batch;
}

void Batch::set_random_keys(Words keys) {
  for (size_t i = 0; i < keys.size(); ++i) joined_[key_places_[i]] = keys[i];
}

bool is_touched_by_failure(const Batch& batch, const Failures& failures) {
  auto is_after_failure = [&](const Record& r) { return failures.waiting_for(r.origin.thread) != nullptr; };
  return std::ranges::any_of(batch.records, is_after_failure) ||
         std::ranges::any_of(batch.slots, [](const Buffer* buffer) { return buffer->failure != nullptr; });
}

void drop_dead(std::vector<Record>& records, std::span<const Record> after) {
  uint64_t read_later = next_mark();
  for (const Record& record : after) {
    for (size_t i = 0; i < record.operand_count; ++i) record.buffers[i]->batch = read_later;
  }
  for (auto record = records.rbegin(); record != records.rend(); ++record) {
    bool needed = record->outline->can_fail;
    record->for_each_written([&](Buffer& buffer) { needed |= buffer.alive || buffer.batch == read_later; });
    if (!needed) {
      record->outline = nullptr;
      continue;
    }
    for (size_t i = 0; i < record->operand_count; ++i) record->buffers[i]->batch = read_later;
  }
  std::erase_if(records, [](const Record& record) { return !record.outline; });
}

}  // namespace torch_ort
