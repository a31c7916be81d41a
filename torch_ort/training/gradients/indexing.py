"""Gradients of ops that select elements."""

import torch

from ...graph import Value
from .. import dynamic
from .rule import Gradients, Op, gradient


def scatter_rows(rows: Value, index: Value, count: Value, distinct: bool = False) -> Value:
    """A matrix of `count` rows, each the sum of those of `rows` that the vector `index` sends to it."""
    g = rows.g
    if not distinct and g.opset < 16:
        (rows, index), distinct = _merge_equal(rows, index), True
    zeros = g.op("Expand", g.scalar(0, rows.dtype), dynamic.vector(rows, count, dynamic.shape_of(rows, [1])))
    # ScatterND loses updates to repeated indices when threaded; ScatterElements does not.
    spread = dynamic.expand_like(dynamic.unsqueeze(index, [1]), rows)
    return g.op("ScatterElements", zeros, spread, rows, axis=0, reduction=None if distinct else "add")


def _merge_equal(rows: Value, index: Value) -> tuple[Value, Value]:
    """Sums rows of equal index, for opsets in which no scatter adds: differences of a running sum."""
    g = rows.g
    ordered, order = g.node("TopK", [index, dynamic.shape_of(index)], [(torch.int64, None)] * 2, largest=0)
    following = g.concat([dynamic.narrow(ordered, [0], 1, dynamic.END), g.ints([-1])], 0)
    last = ordered.ne(following)
    running = g.op("CumSum", g.op("Gather", rows, order).cast(torch.float64), g.scalar(0, torch.int64))
    ends = g.op("Compress", running, last, axis=0)
    starts = g.op("Pad", dynamic.narrow(ends, [0], 0, -1), g.ints([1, 0, 0, 0]))
    return (ends - starts).cast(rows.dtype), g.op("Compress", ordered, last, axis=0)


def scatter_flat(dy: Value, positions: Value, x: Value, distinct: bool = False) -> Value:
    """The gradient of `x`, given the flat position in it of each element of the output."""
    count = dynamic.reshape(dynamic.size_of(x), 1)
    column = scatter_rows(dynamic.reshape(dy, -1, 1), dynamic.reshape(positions, -1), count, distinct)
    return dynamic.reshape_like(column, x)


def _positions(x: Value) -> Value:
    return dynamic.reshape_like(x.g.op("Range", 0, dynamic.size_of(x), 1), x)


def _selected_positions(op: Op) -> Value:
    """Runs the op on the flat positions of its input, which tells where each output came from."""
    operands = [op.optional(i) for i in range(1, len(op.node.input))]
    return op.g.op(op.node.op_type, _positions(op.x), *operands, **op.attrs)


@gradient("GatherND", "Compress")
def select(op: Op, dy: Value) -> Gradients:
    return [scatter_flat(dy, _selected_positions(op), op.x)]


@gradient("Gather")
def gather(op: Op, dy: Value) -> Gradients:
    g, x = op.g, op.x
    axis = op.attr("axis", 0)
    axis += op.rank(x) if axis < 0 else 0
    size, sizes = dynamic.shape_of(x, [axis]), dynamic.shape_of(x)
    index = g.op("Mod", dynamic.reshape(op[1].cast(torch.int64), -1), size)
    count, distinct = dynamic.shape_of(index), op.editor.dims(op[1]) in ((), (1,))
    if axis == 0:
        return [dynamic.reshape_like(scatter_rows(dynamic.reshape(dy, count, -1), index, size, distinct), x)]
    outer = dynamic.reduce(dynamic.narrow(sizes, [0], 0, axis), "ReduceProd", keepdims=True)
    rows = dynamic.reshape(dynamic.reshape(dy, outer, count, -1).permute([1, 0, 2]), count, -1)
    summed = dynamic.reshape(scatter_rows(rows, index, size, distinct), size, outer, -1)
    return [dynamic.reshape_like(summed.permute([1, 0, 2]), x)]


@gradient("GatherElements")
def gather_elements(op: Op, dy: Value) -> Gradients:
    axis, dims = op.attr("axis", 0), op.editor.dims(op[1])
    distinct = dims is not None and dims[axis] == 1
    if not distinct and op.g.opset < 16:
        return select(op, dy)
    zeros = dynamic.full_like(op.x, 0)
    return [op.g.op("ScatterElements", zeros, op[1], dy, axis=axis, reduction=None if distinct else "add")]


@gradient("TopK")
def top_k(op: Op, dy: Value) -> Gradients:
    index = op.extra_output(1, torch.int64)
    return [op.g.op("ScatterElements", dynamic.full_like(op.x, 0), index, dy, axis=op.attr("axis", -1))]


@gradient("ScatterND", "ScatterElements")
def scatter(op: Op, dy: Value) -> Gradients:
    g, reduction = op.g, op.attr("reduction", "none")
    if reduction not in ("none", "add"):
        raise NotImplementedError(f"its reduction is {reduction!r}")
    name, axis = op.node.op_type, op.attr("axis")
    kept = dy if reduction == "add" else g.op(name, dy, op[1], dynamic.full_like(op[2], 0), axis=axis)
    return [kept, None, g.op(name.replace("Scatter", "Gather"), dy, op[1], axis=axis)]


@gradient("Slice")
def slice_(op: Op, dy: Value) -> Gradients:
    return [scatter_flat(dy, _selected_positions(op), op.x, distinct=True)]


@gradient("Pad")
def pad(op: Op, dy: Value) -> Gradients:
    if op.attr("mode", "constant") != "constant":
        positions = op.g.op("Pad", _positions(op.x), op[1], *_pad_axes(op), mode=op.attr("mode"))
        return [scatter_flat(dy, positions, op.x)]
    dx = op.g.op("Pad", dy, -op[1], *_pad_axes(op))
    return [
        dx,
        None,
        dynamic.reshape_like(dynamic.total(dy) - dynamic.total(dx), op[2]) if op.needs(2) else None,
    ]


def _pad_axes(op: Op) -> list[Value | None]:
    """The operands after `pads`, without the fill value."""
    return [] if op.optional(3) is None else [None, op[3]]
