// Keys or values as a cache holds them: in any float, with room for more, or before their latest write.
#pragma once

#include <c10/util/FunctionRef.h>

#include <optional>

#include "kernels/heads.h"
#include "kernels/scratch.h"

namespace torch_ort {

class CachedHeads {
 public:
  CachedHeads(const Operand& stored, Dims order)
      : stored_(stored.data, stored.shape, order), element_(stored.element()) {}

  // Only so many positions count.
  void shorten(int64_t length) { stored_.sizes[kPosition] = length; }

  // `rows` [batch, heads, count, width] stand in for those at `positions`. Of two for one, the later counts.
  void overlay(const Operand& positions, const Operand& rows);

  Dims shape() const { return stored_.sizes; }

  // Calls `work` on each stretch of `some` positions of a head whose rows are evenly spaced.
  void for_each_stretch(int64_t item, int64_t head, Range some,
                        c10::function_ref<void(int64_t first, Matrix rows)> work) const;

  // As one tensor of float32, which may be a copy that lasts as long as this does.
  Heads<const float> as_floats(const Context& context);

 private:
  // Consecutive positions that take consecutive rows.
  struct Patch {
    Range positions;
    int64_t first_row;
  };

  Heads<const void> stored_;
  Element element_;
  std::optional<Heads<const void>> rows_;
  c10::SmallVector<Patch, 1> patches_;
  Scratch copy_;
};

}  // namespace torch_ort
