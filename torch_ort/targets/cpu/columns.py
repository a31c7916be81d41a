"""Kernels that run along a dim to find extremes, sort, accumulate or search."""

import torch

from ...graph import Value, holds
from ...passes.draft import Draft
from ...primitives.extremes import Extreme, ExtremeIndex
from ...primitives.ordering import Ranking
from ...primitives.scans import Accumulate
from ...primitives.searching import Bisect, IsIn
from ...primitives.sums import reduced_shape
from .kernels import Results, as_tables, kernel, takes


def _down_columns(op: str, tables: Value, dtype: torch.dtype, largest: bool) -> Value:
    return kernel(op, [tables], [(dtype, (tables.shape[0], tables.shape[2]))], largest=int(largest))[0]


@takes(Extreme)
def extreme(graph: Draft, p: Extreme) -> Value:
    x = p.x
    firsts = [axis for axis in p.axes if axis - 1 not in p.axes]
    lasts = [axis for axis in p.axes if axis + 1 not in p.axes]
    for first, last in zip(firsts, lasts, strict=True):
        y = _down_columns("Extreme", as_tables(x, first, last), x.dtype, p.largest)
        x = y.reshape(reduced_shape(x, range(first, last + 1), True))
    return x


@takes(ExtremeIndex)
def extreme_index(graph: Draft, p: ExtremeIndex) -> Results:
    if not p.x.is_float or p.x.is_empty:
        return None
    index = _down_columns("ExtremeIndex", as_tables(p.x, p.dim), torch.int64, p.largest)
    return index.reshape(p.results()[0][1])


@takes(Ranking)
def ranking(graph: Draft, p: Ranking) -> Results:
    if not p.x.is_float or not holds(p.x.shape[p.dim] < 2**32):
        return None
    tables = as_tables(p.x, p.dim)
    result = torch.int64, (tables.shape[0], p.count, tables.shape[2])
    (order,) = kernel("Ranking", [tables, graph.g.ints([p.count])], [result], descending=int(p.descending))
    return order.reshape(p.results()[0][1])


@takes(Accumulate)
def accumulate(graph: Draft, p: Accumulate) -> Results:
    tables = as_tables(p.x, p.dim)
    (y,) = kernel("Accumulate", [tables], [(p.x.dtype, tables.shape)], multiplies=int(p.multiplies))
    return y.reshape(p.x.shape)


def _compared(p: Bisect | IsIn) -> list[Value]:
    """The operands as floats or int64."""
    return [x if x.is_float else x.cast(torch.int64) for x in p.operands]


@takes(Bisect)
def bisect(graph: Draft, p: Bisect) -> Results:
    if p.rows.dtype == torch.uint64:
        return None
    return kernel("Bisect", _compared(p), p.results(), counts_equal=int(p.counts_equal))


@takes(IsIn)
def is_in(graph: Draft, p: IsIn) -> Results:
    return kernel("IsIn", _compared(p), p.results())
