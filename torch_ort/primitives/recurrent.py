"""The gates of LSTM and GRU cells, after their matrix products, and their gradients."""

from ..graph import Builder, Primitive, Type, Value
from .elementary import sigmoid, tanh


def _split(g: Builder, x: Value, parts: int) -> list[Value]:
    shape = (x.shape[0], x.shape[1] // parts)
    if x.is_empty:
        return [g.full(shape, 0, x.dtype)] * parts
    return g.node("Split", [x], [(x.dtype, shape)] * parts, axis=1, num_outputs=parts)


def _plus(x: Value, other: Value | None) -> Value:
    return x if other is None else x + other


def _wider(state: Value, *multiples: int) -> list[Type]:
    return [(state.dtype, (state.shape[0], state.shape[1] * multiple)) for multiple in multiples]


class LstmCell(Primitive):
    """The new hidden state, the new cell, and the gates."""

    from_input: Value
    from_hidden: Value
    cell: Value
    bias: Value | None
    hidden_bias: Value | None

    def results(self) -> list[Type]:
        return _wider(self.cell, 1, 1, 4)

    def expand(self, g: Builder) -> list[Value]:
        sums = _plus(self.from_input, self.bias) + _plus(self.from_hidden, self.hidden_bias)
        admit, keep, new, emit = _split(g, sums, 4)
        admit, keep, new, emit = gates = [sigmoid(admit), sigmoid(keep), tanh(new), sigmoid(emit)]
        cell = keep * self.cell + admit * new
        return [emit * tanh(cell), cell, g.concat(gates, 1)]


class LstmCellGradients(Primitive):
    """Those of the gates' sums and of the old cell."""

    grad_hidden: Value | None
    grad_cell: Value | None
    old_cell: Value
    cell: Value
    gates: Value

    def results(self) -> list[Type]:
        return _wider(self.cell, 4, 1)

    def expand(self, g: Builder) -> list[Value]:
        admit, keep, new, emit = _split(g, self.gates, 4)
        grad_hidden = g.scalar(0, self.cell.dtype) if self.grad_hidden is None else self.grad_hidden
        squashed = tanh(self.cell)
        grad_cell = _plus(grad_hidden * emit * (1 - squashed * squashed), self.grad_cell)
        parts = [
            grad_cell * new * admit * (1 - admit),
            grad_cell * self.old_cell * keep * (1 - keep),
            grad_cell * admit * (1 - new * new),
            grad_hidden * squashed * emit * (1 - emit),
        ]
        return [g.concat(parts, 1), grad_cell * keep]


class GruCell(Primitive):
    """The new hidden state, and what its gradients need."""

    from_input: Value
    from_hidden: Value
    hidden: Value
    bias: Value | None
    hidden_bias: Value | None

    def results(self) -> list[Type]:
        return _wider(self.hidden, 1, 5)

    def expand(self, g: Builder) -> list[Value]:
        inputs = _split(g, _plus(self.from_input, self.bias), 3)
        recurrent = _split(g, _plus(self.from_hidden, self.hidden_bias), 3)
        reset, keep = sigmoid(inputs[0] + recurrent[0]), sigmoid(inputs[1] + recurrent[1])
        new = tanh(inputs[2] + reset * recurrent[2])
        return [new + keep * (self.hidden - new), g.concat([reset, keep, new, self.hidden, recurrent[2]], 1)]


class GruCellGradients(Primitive):
    """Those of the two products and of the old hidden state."""

    grad: Value
    saved: Value

    def results(self) -> list[Type]:
        return _wider(self.grad, 3, 3, 1)

    def expand(self, g: Builder) -> list[Value]:
        grad, (reset, keep, new, hidden, recurrent) = self.grad, _split(g, self.saved, 5)
        grad_new = grad * (1 - keep) * (1 - new * new)
        shared = [grad_new * recurrent * reset * (1 - reset), grad * (hidden - new) * keep * (1 - keep)]
        return [*(g.concat([*shared, last], 1) for last in (grad_new, grad_new * reset)), grad * keep]
