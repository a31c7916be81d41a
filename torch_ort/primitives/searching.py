"""Binary search and membership. Both only compare, so they take floats as they are."""

from collections.abc import Callable

import torch

from ..graph import Builder, Int, Primitive, Type, Value
from .ordering import ranking
from .scans import bits_for
from .sums import any_of

# Up to this many candidates, comparing with each is faster than sorting them.
_FEW_CANDIDATES = 64


def _bisect(rows: Value, shape: tuple[Int, ...], is_before: Callable[[Value], Value]) -> Value:
    g, size = rows.g, rows.shape[1]
    low, high = g.full(shape, 0, torch.int64), g.full(shape, size, torch.int64)
    for _ in range(bits_for(size)):
        middle = (low + high) / 2
        rises = is_before(rows.pick(1, g.op("Min", middle, size - 1))) & (low < high)
        low, high = g.where(rises, middle + 1, low), g.where(rises, high, middle)
    return low


class Bisect(Primitive):
    """For each element of the matrix `wanted`, how many of its row in the sorted `rows` come before it."""

    only_moves = True

    rows: Value
    wanted: Value
    counts_equal: bool

    def results(self) -> list[Type]:
        return [(torch.int64, self.wanted.shape)]

    def expand(self, g: Builder) -> Value:
        wanted = self.wanted
        return _bisect(self.rows, wanted.shape, lambda v: ~(v > wanted if self.counts_equal else v >= wanted))


class IsIn(Primitive):
    """Whether each element of the vector `x` is in the vector `candidates`, which is not empty."""

    only_moves = True

    x: Value
    candidates: Value

    def results(self) -> list[Type]:
        return [(torch.bool, self.x.shape)]

    def expand(self, g: Builder) -> Value:
        wanted, size = self.x.unsqueeze(0), self.candidates.numel
        if size <= _FEW_CANDIDATES:
            # ORT broadcasts slowly along a short last dim.
            return any_of(self.candidates.unsqueeze(1).eq(wanted), [0])
        row = self.candidates.unsqueeze(0)
        row = row.pick(1, ranking(row, 1))
        position = _bisect(row, wanted.shape, lambda v: v < wanted)
        return row.pick(1, g.op("Min", position, size - 1)).eq(wanted).squeeze(0)
