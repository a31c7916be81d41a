"""All steps of a recurrent layer, in one or both directions, and their gradients.

Values that change from step to step are matrices: the rows of the first step, then those of the second. Each
step has a row for every sequence, or as many as `batch_sizes` says.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch

from ..graph import Builder, Primitive, Type, Value
from .elementary import maximum, tanh
from .matrix_products import Linear
from .recurrent import GruCell, GruCellGradients, LstmCell, LstmCellGradients


class Widths(NamedTuple):
    """What a kind of cell has for each hidden unit."""

    gates: int
    states: int
    saved: int


CELLS = {
    "rnn_tanh": Widths(gates=1, states=1, saved=1),
    "rnn_relu": Widths(gates=1, states=1, saved=1),
    "lstm": Widths(gates=4, states=2, saved=5),
    "gru": Widths(gates=3, states=1, saved=5),
}
"""In the order of csrc/kernels/gates.h."""


class Recurrence(Primitive):
    """The output and the last states.

    If it `saves`, then also for each direction: the hidden state that each row began with, and the rest of
    what the gradients need.
    """

    cell: str
    from_input: Sequence[Value]
    """For each direction, the product with the input."""
    weights: Sequence[Value]
    biases: Sequence[Value]
    """Those of the hidden state, if any."""
    states: Sequence[Value]
    """Each is (directions, batch, hidden)."""
    batch_sizes: Value | None
    saves: bool

    def results(self) -> list[Type]:
        dtype, shape, rows = self.states[0].dtype, self.states[0].shape, self.from_input[0].shape[0]
        directions, hidden = len(self.weights), shape[2]
        saved = [(rows, hidden), (rows, CELLS[self.cell].saved * hidden)] * directions if self.saves else []
        return [(dtype, s) for s in [(rows, directions * hidden), *[shape] * len(self.states), *saved]]

    def expand(self, g: Builder) -> list[Value]:
        steps = _Steps(g, self.from_input[0], self.states[0], self.batch_sizes)
        outputs, last, kept = [], [], []
        for direction, weight in enumerate(self.weights):
            states, rows = [state.select(0, direction) for state in self.states], {}
            bias = self.biases[direction] if self.biases else None
            for step in steps.in_order(is_reversed=direction == 1):
                from_hidden = Linear(states[0], weight.transpose(), bias).output
                new, saved = self._step(g, steps.take(self.from_input[direction], step), from_hidden, states)
                rows[step] = [new[0], states[0], saved]
                states = steps.advance(step, new, states)
            output, *saved_rows = steps.join(rows)
            outputs.append(output)
            last.append(states)
            kept += saved_rows if self.saves else []
        return [g.concat(outputs, 1), *_stacked(g, last), *kept]

    def _step(
        self, g: Builder, from_input: Value, from_hidden: Value, states: Sequence[Value]
    ) -> tuple[list[Value], Value]:
        if self.cell == "lstm":
            *new, gates = LstmCell(from_input, from_hidden, states[1], None, None).outputs
            return new, g.concat([gates, states[1]], 1)
        if self.cell == "gru":
            *new, saved = GruCell(from_input, from_hidden, states[0], None, None).outputs
            return new, saved
        sums = from_input + from_hidden
        hidden = tanh(sums) if self.cell == "rnn_tanh" else maximum(sums, 0)
        return [hidden], hidden


class RecurrenceGradients(Primitive):
    """Those of the first states, then for each direction that of the product with the input.

    In a GRU, each of these is followed by that of the product with the hidden state, which in other
    cells is the same.
    """

    cell: str
    saved: Sequence[Value]
    weights: Sequence[Value]
    grad_states: Sequence[Value]
    grad_output: Value | None
    batch_sizes: Value | None

    def results(self) -> list[Type]:
        sums = [(self.saved[0].shape[0], self.weights[0].shape[0])] * (2 if self.cell == "gru" else 1)
        shapes = [state.shape for state in self.grad_states] + sums * len(self.weights)
        return [(self.saved[0].dtype, shape) for shape in shapes]

    def expand(self, g: Builder) -> list[Value]:
        steps = _Steps(g, self.saved[0], self.grad_states[0], self.batch_sizes)
        first, products = [], []
        for direction, weight in enumerate(self.weights):
            grads, rows = [grad.select(0, direction) for grad in self.grad_states], {}
            for step in steps.in_order(is_reversed=direction == 0):
                grad_hidden, hidden = grads[0], weight.shape[1]
                if self.grad_output is not None:
                    grad_hidden += steps.take(self.grad_output.narrow(1, direction * hidden, hidden), step)
                saved = steps.take(self.saved[direction], step)
                rows[step], new = self._step(g, saved, weight, [grad_hidden, *grads[1:]])
                grads = steps.advance(step, new, grads)
            first.append(grads)
            products += steps.join(rows)
        return [*_stacked(g, first), *products]

    def _step(
        self, g: Builder, saved: Value, weight: Value, grads: Sequence[Value]
    ) -> tuple[list[Value], list[Value]]:
        """The gradients of the products, and those of the old states."""
        if self.cell == "gru":
            *sums, direct = GruCellGradients(grads[0], saved).outputs
            return sums, [Linear(sums[1], weight).output + direct]
        rest = []
        if self.cell == "lstm":
            hidden = weight.shape[1]
            admit, keep, new, _, old = (saved.narrow(1, part * hidden, hidden) for part in range(5))
            gates, cell = saved.narrow(1, 0, 4 * hidden), keep * old + admit * new
            grad_sums, *rest = LstmCellGradients(grads[0], grads[1], old, cell, gates).outputs
        elif self.cell == "rnn_tanh":
            grad_sums = grads[0] * (1 - saved * saved)
        else:
            grad_sums = g.where(saved <= 0, 0, grads[0])
        return [grad_sums], [Linear(grad_sums, weight).output, *rest]


def _stacked(g: Builder, by_direction: Sequence[Sequence[Value]]) -> list[Value]:
    return [g.concat([x.unsqueeze(0) for x in state], 0) for state in zip(*by_direction, strict=True)]


class _Steps:
    """Unrolls the steps, each on the whole batch. What one computes for a sequence that it lacks is lost."""

    def __init__(self, g: Builder, rows: Value, state: Value, batch_sizes: Value | None) -> None:
        self.g, self.rows, self.batch = g, rows.shape[0], state.shape[1]
        self.count = int(self.rows // self.batch if batch_sizes is None else batch_sizes.shape[0])
        self.is_packed = batch_sizes is not None
        if batch_sizes is not None:
            lanes = g.arange(self.batch).unsqueeze(0)
            self.is_present = lanes < batch_sizes.unsqueeze(1)
            self.places = g.op("CumSum", batch_sizes, 0, exclusive=1).unsqueeze(1) + lanes

    def in_order(self, is_reversed: bool) -> range:
        return range(self.count)[:: -1 if is_reversed else 1]

    def take(self, x: Value, step: int) -> Value:
        if not self.is_packed:
            return x.narrow(0, step * self.batch, self.batch)
        return x.gather(0, self.g.where(self.is_present, self.places, 0).select(0, step))

    def advance(self, step: int, new: list[Value], old: list[Value]) -> list[Value]:
        if not self.is_packed:
            return new
        is_present = self.is_present.select(0, step).unsqueeze(1)
        return [self.g.where(is_present, a, b) for a, b in zip(new, old, strict=True)]

    def join(self, by_step: dict[int, list[Value]]) -> list[Value]:
        g = self.g
        padded = [
            g.concat(parts, 0) for parts in zip(*map(by_step.__getitem__, range(self.count)), strict=True)
        ]
        if not self.is_packed:
            return padded
        # What is dropped goes to a spare element at the end.
        places = g.where(self.is_present, self.places, self.rows).flatten()
        sources = g.op(
            "ScatterElements", g.full([self.rows + 1], 0, torch.int64), places, g.arange(places.numel)
        )
        return [x.gather(0, sources.narrow(0, 0, self.rows)) for x in padded]
