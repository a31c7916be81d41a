// Storages with room after each of their tables, so that joining rows to them copies nothing. The longer
// storage shares the memory of the shorter, which never sees past its own rows. All here needs the Lock.
#pragma once

#include "device/buffer.h"

namespace torch_ort {

struct Growth {
  size_t tables, row_bytes, old_rows, new_rows;
};

class Tables : public OtherForm {
 public:
  // The tables at `offset` in `source`, with the new rows yet to be written. Room for more is left only if
  // `may_have_room`, and if `source` has itself just grown: one that is reordered each time would not use it.
  Tables(Buffer& source, size_t offset, Growth growth, bool may_have_room);

  const Block& block() const { return room_->block; }
  // Those of a table, and the room after them.
  size_t rows_apart() const { return room_->rows_apart; }

  Block unfold(bool is_last_use) override;

 private:
  struct Room {
    Block block;
    size_t rows_apart, rows_taken;
  };

  void copy_rows(const char* from, size_t from_apart, char* to, size_t to_apart, size_t rows) const;

  size_t tables_, row_bytes_, rows_;
  std::shared_ptr<Room> room_;
};

}  // namespace torch_ort
