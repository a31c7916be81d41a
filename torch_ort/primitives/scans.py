"""Running sums and products, and loops over a dim that take a step for each bit of its size."""

import math
from collections.abc import Callable

import torch

from ..graph import Builder, Int, Primitive, Type, Value

Combine = Callable[[list[Value], list[Value]], list[Value]]


def bits_for(size: Int) -> int:
    """At least the number of bits in `size`, rounded up so that one graph serves many sizes."""
    bits = 8
    while size >= 1 << bits:
        bits += 4
    return bits


def scan(combine: Combine, values: list[Value], dim: int) -> list[Value]:
    """Each prefix of `values` along `dim`, folded by the associative `combine(earlier, later)`."""
    g, rank, size = values[0].g, values[0].rank, values[0].shape[dim]
    positions = g.arange(size)
    for bit in range(bits_for(size)):
        before = positions - (1 << bit)
        reaches = (before >= 0).reshape([size] + [1] * (rank - dim - 1))
        combined = combine([v.gather(dim, g.op("Max", before, 0)) for v in values], values)
        values = [g.where(reaches, new, old) for new, old in zip(combined, values, strict=True)]
    return values


class Accumulate(Primitive):
    """The running sum or product of floats or int64 along `dim`. As on the CPU, floats run in float64."""

    x: Value
    dim: int
    multiplies: bool

    def results(self) -> list[Type]:
        return [(self.x.dtype, self.x.shape)]

    def expand(self, g: Builder) -> Value:
        x, axis = self.x.cast(torch.float64 if self.x.is_float else None), g.scalar(self.dim, torch.int64)
        if not self.multiplies:
            return g.op("CumSum", x, axis).cast(self.x.dtype)
        if x.is_float:
            # The factors after a zero are multiplied with each other first, and must not overflow.
            zeros = g.op("CumSum", x.eq(0).cast(torch.int64), axis)
            x = g.where((zeros > 0) & (abs(x) < math.inf), g.op("Clip", x, -1, 1), x)
        return scan(lambda a, b: [a[0] * b[0]], [x], self.dim)[0].cast(self.x.dtype)
