// The loops of gates.h, for vectors of kLanes floats.

// One vector's worth of hidden units, within rows that have parts of `n`.
template <bool kIsWhole>
struct Units {
  int64_t first, n;

  Floats get(const float* row, int64_t part = 0) const {
    return kIsWhole ? load(row + part * n + first) : load_part(row + part * n + first, n - first, 0);
  }

  void put(float* row, int64_t part, Floats x) const {
    std::memcpy(row + part * n + first, &x, kIsWhole ? sizeof x : (n - first) * sizeof(float));
  }
};

// Past 32 it is 1, and a subnormal exponential would only be slow.
inline Floats sigmoid(Floats x) { return 1 / (1 + exp(x > 32.f ? splat(-32) : -x)); }

namespace lstm {
enum { kAdmit, kKeep, kNew, kEmit, kOldCell };
}
namespace gru {
enum { kReset, kKeep, kNew, kOldHidden, kRecurrent };
}

template <bool kIsWhole>
[[gnu::always_inline]] inline Floats hidden_part(const GateRows& rows, Units<kIsWhole> units, int64_t part) {
  return units.get(rows.from_hidden, part) + units.get(rows.bias, part);
}

template <bool kIsWhole>
[[gnu::always_inline]] inline Floats gate_sum(const GateRows& rows, Units<kIsWhole> units, int64_t part) {
  return units.get(rows.from_input, part) + hidden_part(rows, units, part);
}

template <Cell kCell, bool kIsWhole>
[[gnu::always_inline]] inline void apply_gates(const GateRows& rows, Units<kIsWhole> units) {
  if constexpr (kCell == Cell::Lstm) {
    using namespace lstm;
    const Floats admit = sigmoid(gate_sum(rows, units, kAdmit)), keep = sigmoid(gate_sum(rows, units, kKeep));
    const Floats fresh = tanh(gate_sum(rows, units, kNew)), emit = sigmoid(gate_sum(rows, units, kEmit));
    const Floats old = units.get(rows.cell), cell = keep * old + admit * fresh;
    units.put(rows.cell, 0, cell);
    units.put(rows.hidden, 0, emit * tanh(cell));
    units.put(rows.saved, kAdmit, admit);
    units.put(rows.saved, kKeep, keep);
    units.put(rows.saved, kNew, fresh);
    units.put(rows.saved, kEmit, emit);
    units.put(rows.saved, kOldCell, old);
  } else if constexpr (kCell == Cell::Gru) {
    using namespace gru;
    const Floats reset = sigmoid(gate_sum(rows, units, kReset)), keep = sigmoid(gate_sum(rows, units, kKeep));
    const Floats recurrent = hidden_part(rows, units, kNew), old = units.get(rows.hidden);
    const Floats fresh = tanh(units.get(rows.from_input, kNew) + reset * recurrent);
    units.put(rows.hidden, 0, fresh + keep * (old - fresh));
    units.put(rows.saved, kReset, reset);
    units.put(rows.saved, kKeep, keep);
    units.put(rows.saved, kNew, fresh);
    units.put(rows.saved, kOldHidden, old);
    units.put(rows.saved, kRecurrent, recurrent);
  } else {
    const Floats sum = gate_sum(rows, units, 0);
    const Floats hidden = kCell == Cell::Tanh ? tanh(sum) : maximum(sum, splat(0));
    units.put(rows.hidden, 0, hidden);
    units.put(rows.saved, 0, hidden);
  }
}

template <Cell kCell, bool kIsWhole>
[[gnu::always_inline]] inline void apply_gates(const GateGradientRows& rows, Units<kIsWhole> units) {
  const Floats grad = units.get(rows.grad_hidden) + units.get(rows.grad_output);
  if constexpr (kCell == Cell::Lstm) {
    using namespace lstm;
    const Floats admit = units.get(rows.saved, kAdmit), keep = units.get(rows.saved, kKeep);
    const Floats fresh = units.get(rows.saved, kNew), emit = units.get(rows.saved, kEmit);
    const Floats old = units.get(rows.saved, kOldCell), squashed = tanh(keep * old + admit * fresh);
    const Floats grad_cell = grad * emit * (1 - squashed * squashed) + units.get(rows.grad_cell);
    units.put(rows.grad_from_input, kAdmit, grad_cell * fresh * admit * (1 - admit));
    units.put(rows.grad_from_input, kKeep, grad_cell * old * keep * (1 - keep));
    units.put(rows.grad_from_input, kNew, grad_cell * admit * (1 - fresh * fresh));
    units.put(rows.grad_from_input, kEmit, grad * squashed * emit * (1 - emit));
    units.put(rows.grad_cell, 0, grad_cell * keep);
  } else if constexpr (kCell == Cell::Gru) {
    using namespace gru;
    const Floats reset = units.get(rows.saved, kReset), keep = units.get(rows.saved, kKeep);
    const Floats fresh = units.get(rows.saved, kNew), grad_new = grad * (1 - keep) * (1 - fresh * fresh);
    const Floats grad_reset = grad_new * units.get(rows.saved, kRecurrent) * reset * (1 - reset);
    const Floats grad_keep = grad * (units.get(rows.saved, kOldHidden) - fresh) * keep * (1 - keep);
    units.put(rows.grad_from_input, kReset, grad_reset);
    units.put(rows.grad_from_input, kKeep, grad_keep);
    units.put(rows.grad_from_input, kNew, grad_new);
    units.put(rows.grad_from_hidden, kReset, grad_reset);
    units.put(rows.grad_from_hidden, kKeep, grad_keep);
    units.put(rows.grad_from_hidden, kNew, grad_new * reset);
    units.put(rows.grad_hidden, 0, grad * keep);
  } else if constexpr (kCell == Cell::Tanh) {
    const Floats hidden = units.get(rows.saved);
    units.put(rows.grad_from_input, 0, grad * (1 - hidden * hidden));
  } else {
    units.put(rows.grad_from_input, 0, units.get(rows.saved) <= 0 ? splat(0) : grad);
  }
}

template <Cell kCell, class Rows>
[[gnu::flatten]] void apply_gates_to_row(const Rows rows, int64_t n) {
  int64_t first = 0;
  for (; first + kStep <= n; first += kStep) apply_gates<kCell>(rows, Units<true>{first, n});
  if (first < n) apply_gates<kCell>(rows, Units<false>{first, n});
}

template <class Rows>
void apply_cell(Cell cell, const Rows& rows, int64_t n) {
  switch (cell) {
    case Cell::Tanh:
      return apply_gates_to_row<Cell::Tanh>(rows, n);
    case Cell::Relu:
      return apply_gates_to_row<Cell::Relu>(rows, n);
    case Cell::Lstm:
      return apply_gates_to_row<Cell::Lstm>(rows, n);
    case Cell::Gru:
      return apply_gates_to_row<Cell::Gru>(rows, n);
  }
}

constexpr GateLoops kGateLoops{apply_cell<GateRows>, apply_cell<GateGradientRows>};
