"""Comparisons, and the ops that choose between operands by one."""

import math
import operator
from collections.abc import Callable

import torch
from torch._ops import OpOverloadPacket

from ... import versions
from ...lower import Graph, Out, Value, broadcast, lowering, require
from ...primitives.elementary import isinf, maximum, minimum
from ...primitives.indices import Choose
from ..shared.checks import number_of, require_fits, require_not_bool, within_range

aten = torch.ops.aten

_RELATIONS: dict[OpOverloadPacket, Callable[[Value, Value], Value]] = {
    aten.eq: Value.eq,
    aten.ne: Value.ne,
    aten.lt: operator.lt,
    aten.le: operator.le,
    aten.gt: operator.gt,
    aten.ge: operator.ge,
}


def _define_relation(op: OpOverloadPacket, relation: Callable[[Value, Value], Value]) -> None:
    @lowering(op.Tensor, op.Scalar, elementwise=True, promote="compare")
    def compare(g: Graph, a: Value, b: Value) -> Value:
        return relation(a, b)


for _op, _relation in _RELATIONS.items():
    _define_relation(_op, _relation)


@lowering(aten.isnan, elementwise=True)
def isnan(g: Graph, x: Value) -> Value:
    return x.isnan()


@lowering(aten.isinf, elementwise=True)
def isinf_(g: Graph, x: Value) -> Value:
    return isinf(x)


@lowering(aten.isposinf, elementwise=True, promote="float")
def isposinf(g: Graph, x: Value) -> Value:
    return x.eq(math.inf)


@lowering(aten.isneginf, elementwise=True, promote="float")
def isneginf(g: Graph, x: Value) -> Value:
    return x.eq(-math.inf)


@lowering(aten.maximum, aten.clamp_min.Tensor, elementwise=True)
def maximum_(g: Graph, a: Value, b: Value) -> Value:
    return maximum(a, b)


@lowering(aten.minimum, aten.clamp_max.Tensor, elementwise=True)
def minimum_(g: Graph, a: Value, b: Value) -> Value:
    return minimum(a, b)


@lowering(aten.fmax, elementwise=True)
def fmax(g: Graph, a: Value, b: Value) -> Value:
    return _choose(g, (a < b) | a.isnan(), b, a)


@lowering(aten.fmin, elementwise=True)
def fmin(g: Graph, a: Value, b: Value) -> Value:
    return _choose(g, (a > b) | a.isnan(), b, a)


@lowering(aten.clamp.Tensor, elementwise=True)
def clamp(g: Graph, x: Value, low: Value | None, high: Value | None) -> Value:
    """Not ONNX's Clip, which takes only scalars and ignores a bound that is NaN."""
    x = x if low is None else maximum(x, low)
    return x if high is None else minimum(x, high)


@lowering(aten.clamp, elementwise=True)
def clamp_by_numbers(g: Graph, x: Value, low: Value | None, high: Value | None) -> Value:
    require_not_bool(g)
    if not x.is_float and not versions.INTEGER_BOUNDS_MUST_FIT:
        low = None if low is None else g.scalar(within_range(number_of(low), x.dtype, "min"), x.dtype)
        high = None if high is None else g.scalar(within_range(number_of(high), x.dtype, "max"), x.dtype)
    numbers = [number_of(bound) for bound in (low, high) if bound is not None]
    for number in numbers:
        require_fits(number, g.dtype)
    if x.dtype == torch.float64 and all(number == number for number in numbers):
        # Between 0 and -0, ORT's Max chooses by position.
        return g.op("Clip", x, -math.inf if low is None else low, math.inf if high is None else high)
    return clamp(g, x, low, high)


@lowering(aten.clamp_min, elementwise=True)
def clamp_min(g: Graph, x: Value, low: Value) -> Value:
    return clamp_by_numbers(g, x, low, None)


@lowering(aten.clamp_max, elementwise=True)
def clamp_max(g: Graph, x: Value, high: Value) -> Value:
    return clamp_by_numbers(g, x, None, high)


@lowering(aten.heaviside, elementwise=True)
def heaviside(g: Graph, x: Value, at_zero: Value) -> Value:
    return _choose(g, x.eq(0), at_zero, (x > 0).cast(x.dtype))


def _choose(g: Graph, condition: Value, a: Value, b: Value) -> Value:
    if a.dtype == torch.bool:  # ORT has no Where for bool.
        return (condition & a) | (~condition & b)
    if a.dtype != torch.float32:
        return g.where(condition, a, b)
    return Choose(condition, a, b, broadcast(condition.shape, a.shape, b.shape)).output


@lowering(aten.where.self, elementwise=True, keep=["condition"])
def where(g: Graph, condition: Value, a: Value, b: Value) -> Value:
    require(
        condition.dtype in (torch.bool, torch.uint8),
        f"where expected condition to be a boolean tensor, but got a tensor with dtype {condition.dtype}",
    )
    return _choose(g, condition.cast(torch.bool), a, b)


@lowering(
    aten.masked_fill.Scalar, aten.masked_fill.Tensor, elementwise=True, keep=["mask", "value"], fits=["value"]
)
def masked_fill(g: Graph, x: Value, mask: Value, value: Value) -> Out:
    require(
        mask.dtype == torch.bool,
        f"masked_fill_ only supports boolean masks, but got mask with dtype {g.dtype_of(mask)}",
    )
    require(
        value.rank == 0,
        "masked_fill_ only supports a 0-dimensional value tensor, "
        f"but got tensor with {value.rank} dimension(s).",
    )
    return Out(_choose(g, mask, value.cast(x.dtype), x), order=range(max(x.rank, mask.rank)))
