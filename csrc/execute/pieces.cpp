#include "execute/pieces.h"

#include <numeric>
#include <ranges>

namespace torch_ort {
namespace {

// How far on each side links are looked for: past the update of one parameter.
constexpr size_t kReach = 12;

bool may_move(const Record& record) {
  return !record.outline->can_fail && record.outline->role != Role::Product;
}

// Brings together the records that are linked by what they write. A `_foreach` op treats all parameters
// before the next one begins, which would leave each piece nothing to fuse.
void gather_chains(std::span<Record> records) {
  std::vector<size_t> leaders(records.size());
  std::iota(leaders.begin(), leaders.end(), 0);
  auto leader_of = [&](size_t i) {
    while (leaders[i] != i) i = leaders[i] = leaders[leaders[i]];
    return i;
  };
  const uint64_t is_written = next_mark();
  for (size_t i = 0; i < records.size(); ++i) {
    records[i].for_each_written([&](Buffer& buffer) { buffer.batch = is_written, buffer.slot = i; });
  }
  for (size_t i = 0; i < records.size(); ++i) {
    for (const BufferPtr& buffer : records[i].buffers) {
      if (buffer->batch != is_written) continue;
      const size_t own = leader_of(i), other = leader_of(buffer->slot);
      leaders[std::max(own, other)] = std::min(own, other);
    }
  }
  for (size_t i = 0; i < records.size(); ++i) leaders[i] = leader_of(i);
  if (std::ranges::is_sorted(leaders)) return;
  std::vector<size_t> order(records.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](size_t i) { return leaders[i]; });
  // Each cycle of the permutation in turn.
  for (size_t first = 0; first < order.size(); ++first) {
    if (order[first] == first) continue;
    Record waiting = std::move(records[first]);
    size_t to = first;
    for (; order[to] != first; to = std::exchange(order[to], to)) records[to] = std::move(records[order[to]]);
    records[to] = std::move(waiting), order[to] = to;
  }
}

// How many reads just after `place` are of what was written just before it. A cut sends those through memory.
size_t count_links(std::span<const Record> records, size_t place) {
  const uint64_t is_recent = next_mark();
  for (const Record& record : records.first(place).last(kReach))
    record.for_each_written([&](Buffer& buffer) { buffer.batch = is_recent; });
  size_t links = 0;
  for (const Record& record : records.subspan(place, std::min(kReach, records.size() - place))) {
    for (size_t i = 0; i < record.operand_count; ++i) links += record.buffers[i]->batch == is_recent;
  }
  return links;
}

uint64_t hash_around(std::span<const Record> records, size_t place) {
  uint64_t hash = 0;
  for (size_t i = place - kNeighbours; i < std::min(place + kNeighbours, records.size()); ++i)
    hash = (hash ^ (hash >> 29) ^ records[i].signature->id) * 0x9e3779b97f4a7c15;
  return hash;
}

}  // namespace

bool begins_product(std::span<const Record> records, size_t place) {
  if (records[place - 1].outline->role == Role::Prelude) return false;
  while (place + 1 < records.size() && records[place].outline->role == Role::Prelude) ++place;
  return records[place].outline->role == Role::Product;
}

// Of the places that cost the least fusion, that with the least hash. So equal stretches are cut alike,
// wherever the piece before them began.
size_t length_of_first_piece(std::span<const Record> records) {
  const auto near = records.first(std::min(records.size(), kLongestPiece + 1));
  const size_t before_tape =
      std::ranges::find_if(near, [](const Record& r) { return r.tape != nullptr; }) - near.begin();
  if (before_tape <= kLongestPiece) return std::max<size_t>(before_tape, 1);
  c10::SmallVector<size_t, kLongestPiece> places;
  for (size_t place = kShortestPiece; place <= kLongestPiece; ++place) {
    if (begins_product(records, place)) places.push_back(place);
  }
  if (places.empty()) {
    for (size_t place = kShortestPiece, fewest = SIZE_MAX; place <= kLongestPiece; ++place) {
      const size_t links = count_links(records, place);
      if (links < fewest) places.clear(), fewest = links;
      if (links == fewest) places.push_back(place);
    }
  }
  std::pair<uint64_t, size_t> best{UINT64_MAX, SIZE_MAX};
  for (size_t place : places) best = std::min(best, {hash_around(records, place), place});
  return best.second;
}

std::vector<Batch> cut_into_pieces(std::span<Record> records) {
  for (auto first = records.begin(); static_cast<size_t>(records.end() - first) > kLongestPiece;) {
    auto end = std::find_if_not(first, records.end(), may_move);
    if (static_cast<size_t>(end - first) > kLongestPiece) gather_chains({first, end});
    first = std::find_if(end, records.end(), may_move);
  }
  c10::SmallVector<std::span<const Record>, 32> spans;
  for (std::span<const Record> rest = records; !rest.empty(); rest = rest.subspan(spans.back().size()))
    spans.push_back(rest.first(length_of_first_piece(rest)));
  std::vector<Batch> pieces;
  pieces.reserve(spans.size());
  const uint64_t first_mark = next_mark();
  for (auto span : spans | std::views::reverse) pieces.emplace_back(span, /*keep_all=*/false, first_mark);
  std::ranges::reverse(pieces);
  return pieces;
}

}  // namespace torch_ort
