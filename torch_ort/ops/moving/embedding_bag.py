"""Sums, means and maxima over bags of embeddings, and their gradients."""

from typing import Any

import torch

from ...lower import Graph, Int, Out, Value, composite, lowering, require
from ...primitives.indices import ScatterSlices, scatter
from ...primitives.sums import total
from ..shared.indices import INDEX_DTYPES, running_count, slices_at, sum_rows
from .embedding import check_table, sum_into_table, table_gradient

aten = torch.ops.aten

_SUM, _MEAN, _MAX = range(3)


def _bag_of_each(g: Graph, offsets: Value, count: Int) -> Value:
    """For each of `count` indices, the position of the last offset that is not beyond it."""
    safe = g.op("Clip", offsets, 0, count)
    g.check(safe.eq(offsets), "offsets can not be negative or greater than input's length")
    g.check(offsets.select(0, 0).eq(0), "offsets[0] has to be 0")
    if (gaps := offsets.numel - 1) > 0:
        g.check(offsets.narrow(0, 0, gaps) <= offsets.narrow(0, 1, gaps), "offsets must not decrease")
    starting = sum_rows(g, g.full(offsets.shape, 1, torch.int64), safe, count + 1)
    return g.op("Max", running_count(g, starting).slice(0, 0, count) - 1, 0)


def _winners(g: Graph, rows: Value, bags: Value, slots: Int) -> Value:
    """For each bag and column, the first of `rows` with its maximum; for an empty bag, the number of rows."""
    count, width = rows.shape
    positions, lowest = g.arange(count), g.full((slots, width), -torch.inf, rows.dtype)
    best = ScatterSlices(lowest, 0, bags, g.where(rows.isnan(), -torch.inf, rows), "max").output
    # PyTorch keeps a NaN only if it is the first of its bag.
    first = ScatterSlices(g.full([slots], count, torch.int64), 0, bags, positions, "min").output
    is_first = slices_at(first, 0, bags).eq(positions).unsqueeze(1)
    wins = rows.eq(slices_at(best, 0, bags)) | (rows.isnan() & is_first)
    candidates = g.where(wins, positions.unsqueeze(1), count)
    return ScatterSlices(g.full((slots, width), count, torch.int64), 0, bags, candidates, "min").output


def _with_zero_row(g: Graph, x: Value) -> Value:
    return g.concat([x, g.full((1, *x.shape[1:]), 0, x.dtype)], 0)


@lowering(aten._embedding_bag, aten._embedding_bag_forward_only, meta=False)
def embedding_bag(
    g: Graph,
    weight: Value,
    indices: Value,
    offsets: Value,
    by_frequency: bool,
    mode: int,
    sparse: bool,
    factors: Value | None,
    include_last_offset: bool,
    padding: Int,
) -> list[Value | Out]:
    check_table(weight, indices)
    require(weight.is_float, f"Expected 'weight' to be floating point, but got {weight.dtype}")
    require(offsets.dtype in INDEX_DTYPES, f"Expected 'offsets' to be Long or Int, but got {offsets.dtype}")
    require(indices.rank in (1, 2), f"input has to be a 1D or 2D Tensor, but got {indices.rank} dimensions")
    require(offsets.rank == 1, f"offsets has to be a 1D Tensor, but got Tensor of dimension {offsets.rank}")
    require(mode in (_SUM, _MEAN, _MAX), f"mode has to be 0, 1 or 2, but got {mode}")
    if factors is not None:
        require(mode == _SUM, "embedding_bag: per_sample_weights only supported with mode='sum'")
        require(g.dtype_of(factors) == g.dtype, "Expected 'per_sample_weights' to have the type of 'weight'")
        require(factors.shape == (indices.numel,), "Expected 'per_sample_weights' to have one for each index")
    count, width, bag_count = indices.numel, weight.shape[1], offsets.numel - int(include_last_offset)
    require(bag_count >= 0, "include_last_offset: number of offset should be at least 1")
    dtype = torch.promote_types(indices.dtype, offsets.dtype)
    maxima = g.full((bag_count, width) if mode == _MAX else (bag_count,), 0, dtype)
    if count == 0 or bag_count == 0:
        zeros = g.full((bag_count, width), 0, weight.dtype)
        return [zeros, g.full([count], 0, dtype), g.full([bag_count], 0, dtype), maxima]

    require(weight.shape[0] > 0, "index out of range of the table")
    indices = g.checked_index(
        indices.flatten(), weight.shape[0], "index out of range of the table", RuntimeError
    )
    bag_of_each = _bag_of_each(g, offsets.cast(torch.int64), count)
    # Padding, and whatever follows a last offset, goes to a spare bag.
    bags = g.where(indices.eq(padding), bag_count, bag_of_each)
    sizes = sum_rows(g, g.full([count], 1, torch.int64), bags, bag_count + 1).slice(0, 0, bag_count)
    rows = slices_at(weight, 0, indices)
    if width == 0:
        result = g.full((bag_count, width), 0, weight.dtype)
    elif mode == _MAX:
        winners = _winners(g, rows, bags, bag_count + 1).slice(0, 0, bag_count)
        result = _with_zero_row(g, rows).pick(0, winners)
        maxima = slices_at(_with_zero_row(g, indices), 0, winners)
    else:
        rows = rows if factors is None else rows * factors.unsqueeze(1)
        result = sum_into_table(g, rows, bags, bag_count)
        if mode == _MEAN:
            result = result / g.op("Max", sizes, 1).cast(result.dtype).unsqueeze(1)
    return [result, Out(bag_of_each, dtype), Out(sizes, dtype), Out(maxima, dtype)]


def _of_each_index(g: Graph, by_bag: Value, bags: Value) -> Value:
    """The row of `by_bag` for each index, and zeros for those that are in no bag."""
    return slices_at(_with_zero_row(g, by_bag), 0, g.op("Clip", bags.cast(torch.int64), 0, by_bag.shape[0]))


@lowering(aten._embedding_bag_dense_backward, meta=False)
def embedding_bag_dense_backward(
    g: Graph,
    grad: Value,
    indices: Value,
    bags: Value,
    sizes: Value,
    maxima: Value,
    height: Int,
    by_frequency: bool,
    mode: int,
    factors: Value | None,
    padding: Int,
) -> Value:
    zeros = g.full((height, grad.shape[1]), 0, grad.dtype)
    if grad.is_empty or indices.is_empty:
        return zeros
    if mode == _MAX:
        maxima = g.checked_index(maxima, height, "index out of range of the table", RuntimeError)
        return scatter(g, zeros, 0, maxima, g.where(sizes.unsqueeze(1) > 0, grad, 0), "add")
    if mode == _MEAN:
        grad = grad / g.op("Max", sizes, 1).cast(grad.dtype).unsqueeze(1)
    rows = _of_each_index(g, grad, bags)
    rows = rows if factors is None else rows * factors.unsqueeze(1)
    return table_gradient(g, rows, indices.flatten(), height, padding, by_frequency)


@composite(aten._embedding_bag_backward)
def embedding_bag_backward(
    grad: torch.Tensor,
    indices: torch.Tensor,
    offsets: torch.Tensor,
    bags: torch.Tensor,
    sizes: torch.Tensor,
    maxima: torch.Tensor,
    height: int,
    by_frequency: bool,
    mode: int,
    sparse: bool,
    *rest: Any,
) -> torch.Tensor:
    if sparse:
        return aten._embedding_bag_sparse_backward(
            grad, indices, offsets, bags, sizes, height, by_frequency, mode, *rest
        )
    return aten._embedding_bag_dense_backward(
        grad, indices, bags, sizes, maxima, height, by_frequency, mode, *rest
    )


@lowering(aten._embedding_bag_per_sample_weights_backward, meta=False)
def embedding_bag_factors_backward(
    g: Graph, grad: Value, weight: Value, indices: Value, offsets: Value, bags: Value, mode: int, padding: Int
) -> Value:
    require(mode == _SUM, "embedding_bag_backward: per_sample_weights only supported for mode='sum'")
    if grad.is_empty or indices.is_empty:
        return g.full([indices.numel], 0, grad.dtype)
    indices = g.checked_index(
        indices.flatten(), weight.shape[0], "index out of range of the table", RuntimeError
    )
    return g.where(
        indices.eq(padding), 0, total(_of_each_index(g, grad, bags) * slices_at(weight, 0, indices), [1])
    )
