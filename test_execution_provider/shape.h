// Shapes and NumPy's broadcasting.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

namespace test_ep {

using Shape = std::vector<int64_t>;

std::string to_string(const Shape& shape);

// The shape to which both broadcast; throws if there is none.
Shape broadcast(const Shape& a, const Shape& b);

// The strides of a contiguous tensor when it is broadcast to `rank` dimensions.
Shape broadcast_strides(const Shape& shape, size_t rank);

// Calls visit(i, i_a, i_b) for each flat index of the non-empty shape `out`, with those that match it in `a`
// and `b`.
template <typename Visit>
void for_each_broadcast(const Shape& out, const Shape& a, const Shape& b, Visit visit) {
  if (out.empty()) return visit(0, 0, 0);
  const Shape strides_a = broadcast_strides(a, out.size()), strides_b = broadcast_strides(b, out.size());
  int64_t next = 0;
  const auto walk = [&](const auto& self, size_t dim, int64_t i_a, int64_t i_b) -> void {
    const int64_t size = out[dim], step_a = strides_a[dim], step_b = strides_b[dim];
    if (dim + 1 < out.size()) {
      for (int64_t i = 0; i < size; ++i) self(self, dim + 1, i_a + i * step_a, i_b + i * step_b);
    } else {
      for (int64_t i = 0; i < size; ++i) visit(next + i, i_a + i * step_a, i_b + i * step_b);
      next += size;
    }
  };
  walk(walk, 0, 0, 0);
}

}  // namespace test_ep
