"""The order of elements, with NaN as the largest number."""

import math

import torch

from ..graph import Builder, Int, Primitive, Type, Value

_BEYOND_FLOAT32 = 1e300


class Ranking(Primitive):
    """The first `count` indices that sort `x`, which is not empty, along `dim`. Ties keep their order."""

    x: Value
    dim: int
    descending: bool
    count: Int

    def results(self) -> list[Type]:
        return [(torch.int64, _with_size(self.x, self.dim, self.count))]

    def expand(self, g: Builder) -> Value:
        x, dim, count = self.x, self.dim, self.count

        def first(keys: Value, count: Int) -> Value:
            outputs = [(dtype, _with_size(x, dim, count)) for dtype in (keys.dtype, torch.int64)]
            return g.node("TopK", [keys, g.ints([count])], outputs, axis=dim, largest=int(self.descending))[1]

        if x.dtype == torch.uint64:
            return first(x.cast(torch.int64) ^ torch.iinfo(torch.int64).min, count)
        if not x.is_float:
            return first(x.cast(torch.int64), count)
        # TopK has no defined order for NaN. In float64 there is room for it above float32's infinity.
        nan = x.isnan()
        keys = g.where(nan, math.inf, x).cast(torch.float64)
        if x.dtype != torch.float64:
            return first(
                g.op("Min", keys, _BEYOND_FLOAT32) + nan.cast(torch.float64) * _BEYOND_FLOAT32, count
            )
        order = first(keys, x.shape[dim])
        return order.pick(dim, first(nan.cast(torch.float32).pick(dim, order), count))


def ranking(x: Value, dim: int, descending: bool = False, count: Int | None = None) -> Value:
    count = x.shape[dim] if count is None else count
    if x.is_empty or count == 0:
        return x.g.full(_with_size(x, dim, count), 0, torch.int64)
    return Ranking(x, dim, descending, count).output


def _with_size(x: Value, dim: int, size: Int) -> tuple[Int, ...]:
    return (*x.shape[:dim], size, *x.shape[dim + 1 :])
