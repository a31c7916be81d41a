// The ops that the provider claims, as plain float32 arithmetic that knows nothing of ORT.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "counters.h"
#include "shape.h"

namespace test_ep {

// A contiguous tensor in memory that someone else owns.
struct Tensor {
  Shape shape;
  std::span<float> values;
};

// The node attributes that any op reads, with ONNX's defaults.
struct Attributes {
  float alpha = 1, beta = 1;
  int64_t trans_a = 0, trans_b = 0;
};

struct Operands {
  std::vector<Tensor> inputs;
  Attributes attributes;
};

struct Op {
  const char* type;
  // The revisions of the ONNX op that this computes. A later one is left to the CPU provider.
  int first_version, last_version;
  // Throws if the inputs do not fit together.
  Shape (*output_shape)(const Operands&);
  // Fills an output that is not empty and shares no memory with an input.
  void (*compute)(const Operands&, const Tensor& output);
  mutable Counter runs = 0;
};

std::span<const Op> all_ops() noexcept;

// Null if the provider has no such op.
const Op* find_op(std::string_view type) noexcept;

}  // namespace test_ep
