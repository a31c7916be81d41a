#include "execute/head_start.h"

#include "execute/allowance.h"
#include "execute/pieces.h"
#include "execute/repeats.h"

namespace torch_ort {
namespace {

// So many ops later, Python has dropped a layer's temporaries, which the piece then need not keep.
constexpr size_t kLag = 48;

}  // namespace

void HeadStart::advance(Queue& queue, bool may_run) {
  if (!queue.head) queue.head = std::make_unique<HeadStart>();
  auto& self = static_cast<HeadStart&>(*queue.head);
  self.is_stalled_ |= !may_run;
  if (queue.records.size() >= self.length_to_cut_at_) self.cut(queue);
  if (self.task_ && self.task_->is_done() && self.pieces_.front().run->has_succeeded()) {
    self.task_.reset();
    self.pieces_.front().run->finish(self.pieces_.front().batch, provider_of(queue.device));
    self.pieces_.pop_front();
  }
  if (!self.task_ && !self.pieces_.empty() && !self.is_stalled_) self.start_next(queue);
}

void HeadStart::cut(Queue& queue) {
  std::vector<Record>& records = queue.records;
  // With none left, the queue would pass for idle.
  Record last = std::move(records.back());
  records.pop_back();
  drop_dead(records, {&last, 1});
  records.push_back(std::move(last));
  if (records.size() < (length_to_cut_at_ = kRecordsToCut)) return;

  const size_t length = length_of_first_piece(records);
  const auto own = std::span(records).first(length), rest = std::span(records).subspan(length);
  if (length < kShortestPiece || !begins_product(records, length) || records_cut_ >= kMostRecords) {
    length_to_cut_at_ = SIZE_MAX;
    return;
  }
  if (rest.size() < kLag) {
    length_to_cut_at_ = length + kLag;
    return;
  }
  const uint64_t later = next_mark(), is_used_later = next_mark();
  for (const Record& record : rest) {
    for (const BufferPtr& buffer : record.buffers) buffer->batch = is_used_later;
  }
  Piece& piece = pieces_.emplace_back(Piece{{}, Batch(own, /*keep_all=*/false, later)});
  piece.records.assign(std::move_iterator(own.begin()), std::move_iterator(own.end()));
  piece.batch.records = piece.records;
  records.erase(records.begin(), records.begin() + length);
  records_cut_ += length;
  earn_allowance(piece.records);
}

void HeadStart::start_next(Queue& queue) {
  if (!SideTask::is_possible()) return;
  Piece& piece = pieces_.front();
  const std::shared_ptr<Provider>& provider = provider_of(queue.device);
  is_stalled_ = true;  // Whatever is not routine is left to the flush.
  if (is_touched_by_failure(piece.batch, failures_on(queue.device))) return;
  RunPool::Loan run = already_built(piece.batch, *provider).run;
  if (!run) return;
  try {
    run->bind(piece.batch, provider);
  } catch (const std::exception&) {
    return;
  }
  piece.run = std::move(run);
  task_.emplace([run = piece.run.get()] { run->run_sessions(); });
  is_stalled_ = false;
}

std::deque<HeadStart::Piece> HeadStart::end(std::vector<Record>& rest) {
  task_.reset();
  SideTask::stand_back();
  size_t count = 0;
  for (const Piece& piece : pieces_) count += piece.records.size();
  rest.insert(rest.begin(), count, Record());
  for (Record* first = rest.data(); Piece& piece : pieces_) {
    piece.batch.records = {first, piece.records.size()};
    first = std::ranges::move(piece.records, first).out;
  }
  return std::move(pieces_);
}

}  // namespace torch_ort
