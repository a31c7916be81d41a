"""A whole recurrent layer and its gradients, as csrc/device/recurrent_layers.cpp records them."""

from collections.abc import Sequence

import torch

from ...lower import Graph, Shape, Value, lowering, require, same
from ...primitives.matrix_products import Linear
from ...primitives.recurrence import CELLS, Recurrence, RecurrenceGradients
from ...primitives.sums import total
from .matrix import product


def _require_shapes(g: Graph, values: Sequence[Value | None], shapes: Sequence[Shape]) -> None:
    require(len(values) == len(shapes), f"{g.op_name}: expected {len(shapes)} tensors, but got {len(values)}")
    for value, shape in zip(values, shapes, strict=True):
        if value is not None:
            require(
                value.dtype == torch.float32 and same(value.shape, shape) and not value.is_empty,
                f"{g.op_name}: expected float32 of size {list(shape)} that is not empty, "
                f"but got {value.dtype} of size {list(value.shape)}",
            )


def _by_direction(
    g: Graph, cell: str, x: Value, batch_sizes: Value | None, states: list[Value], parameters: list[Value]
) -> list[list[Value]]:
    """Checks the operands, and gives each direction's two weights, then its two biases if any."""
    require(cell in CELLS, f"{g.op_name}: expected a cell among {list(CELLS)}, but got {cell!r}")
    require(bool(states) and states[0].rank == 3, f"{g.op_name}: expected states with 3 dims")
    directions, batch, hidden = int(states[0].shape[0]), *states[0].shape[1:]
    require(directions in (1, 2), f"{g.op_name}: expected one or two directions, but got {directions}")
    require(x.rank > 1, f"{g.op_name}: expected an input with 2 or 3 dims, but got {x.rank}")
    if batch_sizes is not None:
        is_vector = batch_sizes.rank == 1 and batch_sizes.dtype == torch.int64
        require(is_vector, f"{g.op_name}: expected batch_sizes to be a vector of int64")
    _require_shapes(g, [x], [(x.shape[0], *[batch] * (batch_sizes is None), x.shape[-1])])
    _require_shapes(g, states, [states[0].shape] * CELLS[cell].states)
    sums, each = CELLS[cell].gates * hidden, 4 if len(parameters) == 4 * directions else 2
    _require_shapes(
        g, parameters, [(sums, x.shape[-1]), (sums, hidden), (sums,), (sums,)][:each] * directions
    )
    return [parameters[first : first + each] for first in range(0, len(parameters), each)]


@lowering(torch.ops.ort.recurrent_layer, widen=False, meta=False)
def recurrent_layer(
    g: Graph,
    cell: str,
    x: Value,
    batch_sizes: Value | None,
    states: list[Value],
    parameters: list[Value],
    saves: bool,
) -> list[Value]:
    """`x` is (steps, batch, features), or the rows of a packed sequence."""
    sets = _by_direction(g, cell, x, batch_sizes, states, parameters)
    from_input = [product(g, x.flatten(0, -2), own[0].transpose(), *own[2:3]) for own in sets]
    weights, biases = [own[1] for own in sets], [bias for own in sets for bias in own[3:]]
    y, *rest = Recurrence(cell, from_input, weights, biases, states, batch_sizes, saves).outputs
    return [y.reshape((*x.shape[:-1], y.shape[1])), *rest]


@lowering(torch.ops.ort.recurrent_layer_backward, widen=False, meta=False)
def recurrent_layer_backward(
    g: Graph,
    cell: str,
    x: Value,
    batch_sizes: Value | None,
    states: list[Value],
    parameters: list[Value],
    saved: list[Value],
    grads: list[Value | None],
    wanted: list[bool],
) -> list[Value]:
    """The `wanted` among the gradients of `x`, the states and the parameters."""
    sets = _by_direction(g, cell, x, batch_sizes, states, parameters)
    rows, shape = x.flatten(0, -2), states[0].shape
    _require_shapes(g, saved, [(rows.shape[0], n * shape[2]) for n in (1, CELLS[cell].saved)] * len(sets))
    _require_shapes(g, grads, [(*x.shape[:-1], len(sets) * shape[2]), *[shape] * len(states)])

    grad_y = None if grads[0] is None else grads[0].flatten(0, -2)
    grad_last = [g.full(shape, 0, x.dtype) if grad is None else grad for grad in grads[1:]]
    weights = [own[1] for own in sets]
    results = RecurrenceGradients(cell, saved[1::2], weights, grad_last, grad_y, batch_sizes).outputs
    grad_states, grad_sums = results[: len(states)], results[len(states) :]

    grad_x, grad_parameters, each = None, [], len(grad_sums) // len(sets)
    for direction, own in enumerate(sets):
        of_input, of_hidden = grad_sums[direction * each], grad_sums[(direction + 1) * each - 1]
        grad_x = Linear(of_input, own[0], grad_x).output
        grad_parameters += [
            Linear(of_input.transpose(), rows).output,
            Linear(of_hidden.transpose(), saved[2 * direction]).output,
            total(of_input, [0]),
            total(of_hidden, [0]),
        ][: len(own)]
    assert grad_x is not None
    gradients = [grad_x.reshape(x.shape), *grad_states, *grad_parameters]
    return [gradient for gradient, is_wanted in zip(gradients, wanted, strict=True) if is_wanted]
