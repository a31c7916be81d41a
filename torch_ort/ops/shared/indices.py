"""What the ops that read or write at indices share."""

from collections.abc import Sequence

import torch

from ...lower import Graph, Int, Value, require, smax
from ...primitives.indices import ScatterSlices, scatter

INDEX_DTYPES = (torch.int64, torch.int32)


def at_least_1d(x: Value) -> Value:
    return x if x.rank else x.reshape([1])


def listed(shape: Sequence[Int]) -> str:
    return str(list(shape))


def in_range(
    g: Graph, index: Value, size: Int, dim: int, error: type[Exception] = IndexError, wrap: bool = False
) -> Value:
    """`index`, which is not empty, checked against the `size` of dimension `dim`."""
    require(size > 0, f"{g.op_name}: index is out of bounds for dimension {dim} with size 0", error)
    message = f"index {{index}} is out of bounds for dimension {dim} with size {{size}}"
    return g.checked_index(index, size, message, error, wrap)


def sum_rows(g: Graph, rows: Value, index: Value, count: Int) -> Value:
    """`count` rows, each the sum of those of `rows` whose `index` names it."""
    zeros = g.full((count, *rows.shape[1:]), 0, rows.dtype)
    return ScatterSlices(zeros, 0, index, rows, accumulate=True).output


def running_count(g: Graph, flags: Value) -> Value:
    """The inclusive running sum of a vector, as int64."""
    return g.op("CumSum", flags.cast(torch.int64), 0)


def first_true(g: Graph, mask: Value, count: Int) -> Value:
    """The first `count` positions at which the vector `mask` is true, then -1."""
    # NonZero would give the graph a shape that depends on data, which few providers accept.
    missing = g.full([count + 1], -1, torch.int64)
    if mask.is_empty:
        return missing.slice(0, 0, count)
    places = running_count(g, mask)
    places = g.where(mask & (places <= count), places, 0)
    return scatter(g, missing, 0, places, g.arange(mask.numel)).slice(0, 1, count + 1)


def unravel(g: Graph, positions: Value, shape: Sequence[Int]) -> Value:
    """The coordinates in `shape` of the vector `positions`, a row for each dim."""
    rows = []
    for size in reversed(shape[1:]):
        outer = positions / smax(size, 1)
        rows.append(positions - outer * size)
        positions = outer
    return g.concat([row.unsqueeze(0) for row in (positions, *reversed(rows))], 0)
