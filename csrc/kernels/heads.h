// The operands of attention.
#pragma once

#include <array>

#include "kernels/kernel.h"
#include "kernels/matrix.h"

namespace torch_ort {

enum Dim { kBatch, kHead, kPosition, kWidth };

// A tensor of [batch, heads, length, width], whose first three dims lie in memory in any order.
template <class T>
struct Heads {
  static constexpr int64_t kInOrder[] = {kBatch, kHead, kPosition, kWidth};

  Heads(T* data, Dims stored, Dims order = kInOrder) : data(data) {
    for (int64_t i = 3, stride = 1; i >= 0; stride *= stored[i--])
      sizes[order[i]] = stored[i], strides[order[i]] = stride;
  }

  int64_t offset(int64_t item, int64_t head, int64_t position) const {
    return item * strides[kBatch] + head * strides[kHead] + position * strides[kPosition];
  }

  T* row(int64_t item, int64_t head, int64_t position) const { return data + offset(item, head, position); }

  Matrix rows(int64_t item, int64_t head, int64_t first, int64_t count,
              Element element = Element::kFloat) const {
    return {advanced(data, element, offset(item, head, first)),
            count,
            sizes[kWidth],
            strides[kPosition],
            1,
            element};
  }

  T* data;
  std::array<int64_t, 4> sizes, strides;
};

// One query.
struct Query {
  int64_t item, head, position;
};

// The row of a mask that broadcasts against the scores, or null if the mask is empty.
template <class T>
const T* mask_row(const Operand& mask, Query query) {
  if (mask.shape.size() != 4) return nullptr;
  const std::array index{query.item, query.head, query.position};
  int64_t row = 0;
  for (size_t dim = 0; dim < 3; ++dim) row = row * mask.shape[dim] + index[dim] % mask.shape[dim];
  return mask.as<T>() + row * mask.shape[3];
}

}  // namespace torch_ort
