"""The order of elements, with NaN as the largest number."""

import math

import torch

from ..graph import Int, Value

_BEYOND_FLOAT32 = 1e300


def ranking(x: Value, dim: int, descending: bool = False, count: Int | None = None) -> Value:
    """The first `count` indices that sort `x` along `dim`. Ties keep their order, as TopK promises."""
    g, size = x.g, x.shape[dim]
    count = size if count is None else count

    def first(keys: Value, count: Int) -> Value:
        shape = (*x.shape[:dim], count, *x.shape[dim + 1 :])
        if keys.is_empty:
            return g.full(shape, 0, torch.int64)
        outputs = [(keys.dtype, shape), (torch.int64, shape)]
        return g.node("TopK", [keys, g.ints([count])], outputs, axis=dim, largest=int(descending))[1]

    if x.dtype == torch.uint64:
        return first(x.cast(torch.int64) ^ torch.iinfo(torch.int64).min, count)
    if not x.is_float:
        return first(x.cast(torch.int64), count)
    # TopK has no defined order for NaN. In float64 there is room for it above float32's infinity.
    nan = x.isnan()
    keys = g.where(nan, math.inf, x).cast(torch.float64)
    if x.dtype != torch.float64:
        return first(g.op("Min", keys, _BEYOND_FLOAT32) + nan.cast(torch.float64) * _BEYOND_FLOAT32, count)
    order = first(keys, size)
    return order.pick(dim, first(nan.cast(torch.float32).pick(dim, order), count))
