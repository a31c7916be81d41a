"""What the ops that read or write at indices share."""

import math
from collections.abc import Sequence

import torch

from ..lower import Graph, Int, Value, require, smax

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


def along(index: Value, dim: int, shape: Sequence[Int]) -> Value:
    """The vector `index` laid along `dim`, and repeated over the rest of `shape`."""
    return index.reshape([n if d == dim else 1 for d, n in enumerate(shape)]).expand(shape)


def scatter(g: Graph, x: Value, dim: int, index: Value, source: Value, reduction: str | None = None) -> Value:
    """ONNX ScatterElements. `reduction` is "add", "mul", "max" or "min"; with none, the last write wins."""
    # ScatterND needs fewer indices, but it loses updates to repeated ones when threaded.
    if x.dtype == torch.bool and reduction in ("max", "min"):
        reduction = "add" if reduction == "max" else "mul"
    result = g.op("ScatterElements", x, index, source, axis=dim, reduction=reduction)
    if x.is_float and reduction in ("max", "min"):  # ORT drops NaN here.
        nans = scatter(g, x.isnan(), dim, index, source.isnan(), "add")
        result = g.where(nans, torch.nan, result)
    return result


def scatter_slices(g: Graph, x: Value, dim: int, index: Value, source: Value, accumulate: bool) -> Value:
    """Writes or adds each slice of `source` along `dim` to the slice of `x` that `index` names."""
    twin = scatter(g, x, dim, along(index, dim, source.shape), source, "add" if accumulate else None)
    if x.dtype != torch.float32 or not g.own_kernels:
        return twin

    def as_tables(v: Value) -> Value:
        return v.reshape([math.prod(x.shape[:dim]), v.shape[dim], math.prod(x.shape[dim + 1 :])])

    inputs = [as_tables(source), index.reshape([index.numel]), g.scalar(x.shape[dim], torch.int64)]
    if not _is_zeros(x):
        inputs.append(as_tables(x))
    return g.kernel("ScatterRows", inputs, [as_tables(twin)], accumulate=int(accumulate))[0].reshape(x.shape)


def _is_zeros(x: Value) -> bool:
    numbers = x.source("Reshape").source("Expand").numbers
    return numbers is not None and all(isinstance(n, int) and n == 0 for n in numbers)


def sum_rows(g: Graph, rows: Value, index: Value, count: Int) -> Value:
    """`count` rows, each the sum of those of `rows` whose `index` names it."""
    return scatter_slices(g, g.full((count, *rows.shape[1:]), 0, rows.dtype), 0, index, rows, accumulate=True)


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
