"""Cumulative sums, products and extremes."""

import torch

from ...lower import Graph, Out, Value, lowering
from ...primitives.scans import Accumulate, scan
from ..shared.checks import require_float
from ..shared.reducing import accumulated_dtype, at_least_vector, converted

aten = torch.ops.aten


def _accumulate(g: Graph, x: Value, dim: int, dtype: torch.dtype | None, multiplies: bool) -> Value:
    terms = converted(g, x, accumulated_dtype(g, dtype))
    terms, dim = at_least_vector(terms if terms.is_float else terms.cast(torch.int64), dim)
    return Accumulate(terms, dim, multiplies).output.reshape(x.shape)


@lowering(aten.cumsum)
def cumsum(g: Graph, x: Value, dim: int, dtype: torch.dtype | None) -> Value:
    return _accumulate(g, x, dim, dtype, multiplies=False)


@lowering(aten.cumprod)
def cumprod(g: Graph, x: Value, dim: int, dtype: torch.dtype | None) -> Value:
    return _accumulate(g, x, dim, dtype, multiplies=True)


@lowering(aten._logcumsumexp, meta=False)
def logcumsumexp(g: Graph, x: Value, dim: int) -> Out:
    def add(earlier: list[Value], later: list[Value]) -> list[Value]:
        a, b = earlier[0], later[0]
        gap = g.where(a.eq(b), 0, abs(a - b))  # Equal infinities have no difference.
        return [g.op("Max", a, b) + (1 + (-gap).exp()).log()]

    require_float(g)
    terms, dim = at_least_vector(x.cast(torch.float64), dim)
    return Out(x if x.is_empty else scan(add, [terms], dim)[0].reshape(x.shape), g.dtype)


def _running_extreme(g: Graph, x: Value, dim: int, largest: bool) -> list[Value]:
    def choose(earlier: list[Value], later: list[Value]) -> list[Value]:
        a, b = earlier[0], later[0]
        wins = (b >= a if largest else b <= a) | b.isnan()
        return [g.where(wins, new, old) for old, new in zip(earlier, later, strict=True)]

    vector, dim = at_least_vector(x, dim)
    if x.is_empty:
        return [x, x.cast(torch.int64)]
    size = vector.shape[dim]
    indices = g.arange(size).reshape([size] + [1] * (vector.rank - dim - 1)).expand(vector.shape)
    return [result.reshape(x.shape) for result in scan(choose, [vector, indices], dim)]


@lowering(aten.cummax, meta=False)
def cummax(g: Graph, x: Value, dim: int) -> list[Value]:
    return _running_extreme(g, x, dim, largest=True)


@lowering(aten.cummin, meta=False)
def cummin(g: Graph, x: Value, dim: int) -> list[Value]:
    return _running_extreme(g, x, dim, largest=False)
