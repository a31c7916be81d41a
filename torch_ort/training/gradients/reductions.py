"""Gradients of reductions."""

from collections.abc import Callable

import torch

from ...graph import Value
from .. import dynamic
from .rule import Gradients, Op, gradient


def _axes(op: Op) -> list[int] | None:
    """None stands for all axes."""
    if op.node.op_type.startswith("Global"):
        return list(range(2, op.rank(op.x)))
    return op.ints("axes", 1) or ([] if op.attr("noop_with_empty_axes") else None)


def _kept(op: Op, reduced: Value) -> Value:
    """A value shaped like the output, made to broadcast against the input."""
    axes = None if op.attr("keepdims", 1) else _axes(op)
    return dynamic.unsqueeze(reduced, axes) if axes else reduced


@gradient("ReduceSum")
def reduce_sum(op: Op, dy: Value) -> Gradients:
    return [dynamic.expand_like(_kept(op, dy), op.x)]


@gradient("ReduceMean", "GlobalAveragePool")
def reduce_mean(op: Op, dy: Value) -> Gradients:
    # The counts can be too large for half precision.
    wide = torch.promote_types(dy.dtype, torch.float32)
    share = dynamic.size_of(op.y, wide) / dynamic.size_of(op.x, wide)
    return reduce_sum(op, dy * share.cast(dy.dtype))


@gradient("ReduceMax", "ReduceMin", "GlobalMaxPool")
def reduce_extremum(op: Op, dy: Value) -> Gradients:
    """Equal elements share the gradient, as in `torch.amax`."""
    chosen = op.x.eq(_kept(op, op.y)).cast(dy.dtype)
    return [chosen * (_kept(op, dy) / dynamic.total(chosen, _axes(op), keepdims=True))]


def _product_of_others(op: Op, x: Value, y: Value) -> Value:
    zero = x.eq(0).cast(x.dtype)
    nonzero = x + zero
    zeros_elsewhere = dynamic.total(zero, _axes(op), keepdims=True) - zero
    product = dynamic.reduce(nonzero, "ReduceProd", _axes(op), keepdims=True)
    return product / nonzero * zeros_elsewhere.eq(0).cast(x.dtype)


_SLOPES: dict[str, Callable[[Op, Value, Value], Value]] = {
    "ReduceL1": lambda op, x, y: op.g.op("Sign", x),
    "ReduceL2": lambda op, x, y: x / op.g.where(y.eq(0), 1, y),
    "ReduceSumSquare": lambda op, x, y: x * 2,
    "ReduceLogSumExp": lambda op, x, y: (x - y).exp(),
    "ReduceProd": _product_of_others,
}


@gradient(*_SLOPES)
def reduce_smoothly(op: Op, dy: Value) -> Gradients:
    return [_kept(op, dy) * _SLOPES[op.node.op_type](op, op.x, _kept(op, op.y))]


@gradient("CumSum")
def cumulative_sum(op: Op, dy: Value) -> Gradients:
    return [op.g.op("CumSum", dy, op[1], exclusive=op.attr("exclusive"), reverse=1 - op.attr("reverse", 0))]
