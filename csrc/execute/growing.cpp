#include "execute/growing.h"

#include <cstring>

namespace torch_ort {
namespace {

constexpr size_t kLeastSpareRows = 32, kRowsPerSpareRow = 8;

}  // namespace

Tables::Tables(Buffer& source, size_t offset, Growth growth, bool may_have_room)
    : tables_(growth.tables), row_bytes_(growth.row_bytes), rows_(growth.new_rows) {
  auto* old = dynamic_cast<const Tables*>(source.other_form.get());
  if (old && (offset > 0 || old->tables_ != tables_ || old->row_bytes_ != row_bytes_ ||
              old->rows_ != growth.old_rows))
    old = nullptr;
  // Of two that grow from one, only the first finds the room free.
  if (old && may_have_room && old->room_->rows_taken == old->rows_ && old->rows_apart() >= rows_) {
    room_ = old->room_;
    room_->rows_taken = rows_;
    return;
  }
  const size_t apart =
      rows_ + (old && may_have_room ? std::max(kLeastSpareRows, rows_ / kRowsPerSpareRow) : 0);
  room_ = std::make_shared<Room>(Room{Memory::host().allocate(tables_ * apart * row_bytes_), apart, rows_});
  if (old) {
    copy_rows(old->block().data(), old->rows_apart(), block().data(), apart, old->rows_);
    return;
  }
  const Block& dense = source.contents();
  const Block on_host = dense.memory().is_host() ? Block() : copy_to(Memory::host(), dense, source.nbytes);
  copy_rows((on_host ? on_host : dense).data() + offset, growth.old_rows, block().data(), apart,
            growth.old_rows);
}

Block Tables::unfold(bool is_last_use) {
  if (is_last_use && room_.use_count() == 1 && rows_apart() == rows_) return std::move(room_->block);
  Block dense = Memory::host().allocate(tables_ * rows_ * row_bytes_);
  copy_rows(block().data(), rows_apart(), dense.data(), rows_, rows_);
  return dense;
}

void Tables::copy_rows(const char* from, size_t from_apart, char* to, size_t to_apart, size_t rows) const {
  for (size_t i = 0; i < tables_; ++i)
    std::memcpy(to + i * to_apart * row_bytes_, from + i * from_apart * row_bytes_, rows * row_bytes_);
}

}  // namespace torch_ort
