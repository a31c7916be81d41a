"""Special functions as series in a graph."""

import math
from collections.abc import Callable

import torch
from torch._ops import OpOverloadPacket

from ...lower import Graph, Value, lowering

Function = Callable[[Value], Value]


def _coefficients(function: Callable[[float], float], terms: int) -> list[float]:
    def cosine(multiple: int) -> float:
        return math.cos(math.pi * (multiple % (4 * terms)) / (2 * terms))

    samples = {odd: function(cosine(odd)) for odd in range(1, 2 * terms, 2)}
    return [2 / terms * math.fsum(y * cosine(k * odd) for odd, y in samples.items()) for k in range(terms)]


def chebyshev(t: Value, function: Callable[[float], float], terms: int) -> Value:
    """`function(t)` for `t` in [-1, 1], as the sum of its Chebyshev series by Clenshaw's recurrence."""
    first, *middle, last = _coefficients(function, terms)
    total, previous = t.g.scalar(last, t.dtype), t.g.scalar(0, t.dtype)
    for coefficient in reversed(middle):
        total, previous = 2 * t * total - previous + coefficient, total
    return t * total - previous + first / 2


def in_float64(*ops: OpOverloadPacket) -> Callable[[Function], Function]:
    """Defines `ops` by a function of one float64 operand, whose series would lose digits in float32."""

    def define(function: Function) -> Function:
        @lowering(*ops, elementwise=True, promote="float")
        def apply(g: Graph, x: Value) -> Value:
            return function(x.cast(torch.float64)).cast(x.dtype)

        return function

    return define
