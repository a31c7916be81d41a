// What a recurrent cell does to one row after its matrix products, and the reverse. `simd()` gives the loops.
#pragma once

#include <cstdint>

namespace torch_ort {

enum class Cell : int64_t { Tanh, Relu, Lstm, Gru };

// Rows with a part for each gate, or for each saved value, of `n` floats each.
struct GateRows {
  const float *from_input, *from_hidden, *bias;
  // The old states are replaced by the new. Only an LSTM has a `cell`.
  float *hidden, *cell;
  // An LSTM's gates and old cell. A GRU's gates, old hidden state and last part of its product with that. Of
  // others, the new hidden state.
  float* saved;
};

struct GateGradientRows {
  const float *saved, *grad_output;
  // Those of the new states are replaced by those of the old, leaving out the path through the product. Only
  // a GRU has another path to `grad_hidden`, and in other cells it is left as it was.
  float *grad_hidden, *grad_cell;
  // Only a GRU's two differ, and only it writes the second.
  float *grad_from_input, *grad_from_hidden;
};

struct GateLoops {
  void (*forward)(Cell cell, const GateRows& rows, int64_t n);
  void (*backward)(Cell cell, const GateGradientRows& rows, int64_t n);
};

}  // namespace torch_ort
