#include "kernels/cached_heads.h"

#include "kernels/simd.h"

namespace torch_ort {

void CachedHeads::overlay(const Operand& positions, const Operand& rows) {
  rows_.emplace(rows.data, rows.shape);
  const int64_t* position = positions.as<int64_t>();
  std::vector<int64_t> order(product(positions.shape));
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](int64_t row) { return std::pair(position[row], -row); });
  for (int64_t row : order) {
    Patch* last = patches_.empty() ? nullptr : &patches_.back();
    if (last && last->positions.end > position[row]) continue;
    if (last && last->positions.end == position[row] && last->first_row + last->positions.size() == row) {
      ++last->positions.end;
    } else {
      patches_.push_back({{position[row], position[row] + 1}, row});
    }
  }
}

void CachedHeads::for_each_stretch(int64_t item, int64_t head, Range some,
                                   c10::function_ref<void(int64_t, Matrix)> work) const {
  int64_t next = some.first;
  auto take_until = [&](int64_t end, const Heads<const void>& from, int64_t shift) {
    end = std::min(end, some.end);
    if (next >= end) return;
    work(next, from.rows(item, head, next + shift, end - next, element_));
    next = end;
  };
  for (const auto& [positions, first_row] : patches_) {
    take_until(positions.first, stored_, 0);
    take_until(positions.end, *rows_, first_row - positions.first);
  }
  take_until(some.end, stored_, 0);
}

Heads<const float> CachedHeads::as_floats(const Context& context) {
  if (element_ == Element::kFloat && patches_.empty()) {
    Heads<const float> in_place(static_cast<const float*>(stored_.data), shape());
    in_place.strides = stored_.strides;
    return in_place;
  }
  const Heads<float> to(copy_.floats(product(shape())), shape());
  const auto [batch, heads, length, width] = to.sizes;
  context.parallel_for(batch * heads, length * width, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      for_each_stretch(i / heads, i % heads, {0, length}, [&](int64_t first, Matrix rows) {
        simd().products.copy(rows, {to.row(i / heads, i % heads, first), width});
      });
    }
  });
  return {to.data, shape()};
}

}  // namespace torch_ort
