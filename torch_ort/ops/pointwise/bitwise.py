"""Logical and bitwise ops, and shifts."""

import operator
from collections.abc import Callable

import torch
from torch._ops import OpOverloadPacket

from ...lower import Graph, Value, composite, lowering
from ..shared.checks import require_dtype

aten = torch.ops.aten


def _define_connective(
    logical: OpOverloadPacket, bitwise: OpOverloadPacket, connective: Callable[[Value, Value], Value]
) -> None:
    @lowering(logical, elementwise=True, promote="compare")
    def on_truth(g: Graph, a: Value, b: Value) -> Value:
        return connective(a.cast(torch.bool), b.cast(torch.bool))

    @lowering(bitwise.Tensor, elementwise=True)
    def on_bits(g: Graph, a: Value, b: Value) -> Value:
        require_dtype(g, not a.is_float)
        return connective(a, b)


_define_connective(aten.logical_and, aten.bitwise_and, operator.and_)
_define_connective(aten.logical_or, aten.bitwise_or, operator.or_)
_define_connective(aten.logical_xor, aten.bitwise_xor, operator.xor)


@lowering(aten.logical_not, elementwise=True)
def logical_not(g: Graph, x: Value) -> Value:
    return ~x.cast(torch.bool)


@lowering(aten.bitwise_not, elementwise=True)
def bitwise_not(g: Graph, x: Value) -> Value:
    require_dtype(g, not x.is_float)
    return ~x


def _power_of_two(g: Graph, count: Value) -> Value:
    """2**count wrapped to int64, or 0 outside [0, 63]. ONNX shifts only unsigned integers."""
    require_dtype(g, not count.is_float and count.dtype != torch.bool)
    table = g.ints([0, *(1 << n for n in range(63)), -(1 << 63), 0])
    return table.gather(0, g.op("Clip", count.cast(torch.int64), -1, 64) + 1)


@lowering(aten.bitwise_left_shift.Tensor, aten.__lshift__.Tensor, aten.__lshift__.Scalar, elementwise=True)
def left_shift(g: Graph, x: Value, count: Value) -> Value:
    return x * _power_of_two(g, count).cast(x.dtype)


@lowering(aten.bitwise_right_shift.Tensor, aten.__rshift__.Tensor, aten.__rshift__.Scalar, elementwise=True)
def right_shift(g: Graph, x: Value, count: Value) -> Value:
    power, wide = _power_of_two(g, count), x.cast(torch.int64)
    require_dtype(g, x.dtype != torch.uint64)
    divisor = g.op("Max", power, 1)
    return g.where(power > 0, (wide & -divisor) / divisor, -(wide < 0).cast(torch.int64)).cast(x.dtype)


composite(aten.__ilshift__.Tensor, aten.__ilshift__.Scalar)(torch.Tensor.bitwise_left_shift_)
composite(aten.__irshift__.Tensor, aten.__irshift__.Scalar)(torch.Tensor.bitwise_right_shift_)
