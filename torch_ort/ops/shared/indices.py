"""What the ops that read or write at indices share."""

from collections.abc import Sequence

import torch

from ...graph import holds
from ...lower import Graph, Int, Value, require, same, smax
from ...primitives.indices import GatherSlices, ScatterSlices, TruePositions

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


def slices_at(x: Value, dim: int, index: Value) -> Value:
    """`x.gather(dim, index)`, as a primitive."""
    slices = GatherSlices(x, dim, index.reshape([index.numel])).output
    return slices.reshape([*x.shape[:dim], *index.shape, *x.shape[dim + 1 :]])


def index_of_slices(index: Value, dim: int) -> Value | None:
    """The index of `gather` or `scatter` without its repeats, if it is the same over the dims after `dim`.

    It is a vector if it is the same over those before too, and otherwise ends at `dim`.
    """
    source = index.source("Expand")
    if tile := source.made_by("Tile"):
        pairs = zip(tile.operands[0].shape, source.shape, strict=True)
        source = tile.operands[0] if all(holds((m == 1) | (m == n)) for m, n in pairs) else source
    shape = (1,) * (index.rank - source.rank) + source.shape
    if not same(shape[dim + 1 :], [1] * (index.rank - dim - 1)):
        return None
    if same(shape[:dim], [1] * dim):
        return source.reshape([shape[dim]]).expand([index.shape[dim]])
    return source.reshape(shape[: dim + 1]).expand(index.shape[: dim + 1])


def sum_rows(g: Graph, rows: Value, index: Value, count: Int, may_miss: bool = False) -> Value:
    """`count` rows, each the sum of those of `rows` whose `index` names it."""
    zeros = g.full((count, *rows.shape[1:]), 0, rows.dtype)
    return ScatterSlices(zeros, 0, index, rows, "add", may_miss).output


def running_count(g: Graph, flags: Value) -> Value:
    """The inclusive running sum of a vector, as int64."""
    return g.op("CumSum", flags.cast(torch.int64), 0)


def first_true(g: Graph, mask: Value, count: Int) -> Value:
    """The first `count` positions at which the vector `mask` is true, then -1."""
    return g.full([count], -1, torch.int64) if mask.is_empty else TruePositions(mask, count).output


def unravel(g: Graph, positions: Value, shape: Sequence[Int]) -> Value:
    """The coordinates in `shape` of the vector `positions`, a row for each dim."""
    rows = []
    for size in reversed(shape[1:]):
        outer = positions / smax(size, 1)
        rows.append(positions - outer * size)
        positions = outer
    return g.concat([row.unsqueeze(0) for row in (positions, *reversed(rows))], 0)
