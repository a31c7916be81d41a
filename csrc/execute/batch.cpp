#include "execute/batch.h"

namespace torch_ort {
namespace {

uint64_t next_mark() {
  static uint64_t last = 0;
  return ++last;
}

}  // namespace

Batch::Batch(std::span<const Record> records, bool keep_all) : records(records) {
  uint64_t mark = next_mark();
  for (const Record& record : records) {
    key.append({record.signature->id, static_cast<int64_t>(record.destinations.size())});
    for (TensorType type : record.destinations) key.push_back(type.word());
    for (const BufferPtr& buffer : record.buffers) {
      if (std::exchange(buffer->batch, mark) != mark) {
        buffer->slot = static_cast<int>(slots.size());
        slots.push_back(buffer.get());
      }
      key.push_back(buffer->slot);
    }
    if (records.size() > 1) joined_.insert(joined_.end(), record.numbers.begin(), record.numbers.end());
  }
  for (Buffer* buffer : slots) key.push_back(keep_all || buffer->alive);
}

void drop_dead(std::vector<Record>& records) {
  uint64_t read_later = next_mark();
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
