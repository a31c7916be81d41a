"""Finding and counting values: binary search, membership, histograms and distinct elements."""

import math

import torch
from torch import Tensor

from ...lower import Graph, Int, Number, Out, Value, composite, hint, lowering, require, wrap_dim
from ...primitives.extremes import extreme
from ...primitives.searching import Bisect, IsIn
from ..shared.checks import number_of, require_not_bool

aten = torch.ops.aten


@lowering(aten.searchsorted.Tensor, aten.searchsorted.Scalar, promote="compare", keep=["sorter"], meta=False)
def searchsorted(
    g: Graph, sequence: Value, x: Value, narrow: bool, right: bool, side: str | None, sorter: Value | None
) -> Out:
    def check(condition: Number, message: str) -> None:
        require(condition, f"torch.searchsorted(): {message}")

    check(side in (None, "left", "right"), f"side can only be 'left' or 'right' but got {side}")
    check(not (right and side == "left"), "side and right can't be set to opposites")
    check(sequence.rank > 0, "boundaries tensor should have positive dimension, but got 0 dimension")
    check(
        sequence.rank == 1 or (x.rank == sequence.rank and x.shape[:-1] == sequence.shape[:-1]),
        "boundaries tensor should be 1 dimension or the first N-1 dimensions of boundaries tensor and input "
        f"value tensor must match, but we got {list(sequence.shape)} and {list(x.shape)}",
    )
    if sorter is not None:
        check(
            sorter.dtype == torch.int64, f"sorter must be a tensor of long dtype but got dtype {sorter.dtype}"
        )
        check(sorter.shape == sequence.shape, "boundary and sorter must have the same size")
    require_not_bool(g)
    dtype = torch.int32 if narrow else torch.int64
    if sequence.is_empty or x.is_empty:
        return Out(g.full(x.shape, 0, dtype))
    if sorter is not None:
        order = g.checked_index(sorter, sequence.shape[-1], "sorter index out of range", RuntimeError)
        sequence = sequence.pick(sequence.rank - 1, order)
    rows = sequence.unsqueeze(0).flatten(0, -2)
    shape = (rows.shape[0], x.numel if sequence.rank == 1 else x.shape[-1])
    found = Bisect(rows, x.reshape(shape), right or side == "right").output
    return Out(found.reshape(x.shape), dtype)


@lowering(aten.bucketize.Tensor, aten.bucketize.Scalar, promote="compare", meta=False)
def bucketize(g: Graph, x: Value, boundaries: Value, narrow: bool, right: bool) -> Out:
    require(boundaries.rank == 1, f"boundaries tensor must be 1 dimension, but got dim({boundaries.rank})")
    return searchsorted(g, boundaries, x, narrow, right, None, None)


@lowering(aten.isin.Tensor_Tensor, aten.isin.Tensor_Scalar, promote="compare")
def isin(g: Graph, x: Value, candidates: Value, assume_unique: bool, invert: bool) -> Value:
    size = candidates.numel
    if size == 0:
        return g.full(x.shape, invert, torch.bool)
    found = IsIn(x.reshape([x.numel]), candidates.reshape([size])).output.reshape(x.shape)
    return ~found if invert else found


@lowering(aten.isin.Scalar_Tensor, promote="compare", meta=False)
def number_isin(g: Graph, x: Value, candidates: Value, assume_unique: bool, invert: bool) -> Value:
    """PyTorch's shape rule gives an empty result, and leaves it to the kernel to resize that."""
    require(
        not isinstance(hint(number_of(x)), bool) and g.dtype_of(candidates) != torch.bool,
        "Unsupported input type encountered for isin(): Bool",
    )
    return isin(g, x, candidates, assume_unique, invert)


@lowering(aten.histc, meta=False)
def histc(g: Graph, x: Value, bins: Int, least: Number, most: Number) -> Out:
    """Takes integers too, as on CUDA: code for accelerators counts the tokens of each expert with it."""
    require(bins > 0, f"torch.histogram(): bins must be > 0, but got {bins} for dimension 0")
    require_not_bool(g)
    x = x.reshape([x.numel]).cast(None if x.is_float else torch.float64)
    if least == most and not x.is_empty:
        low, high = extreme(x, largest=False), extreme(x, largest=True)
        g.check((abs(low) < math.inf) & (abs(high) < math.inf), "the range of the input is not finite")
    else:
        require(
            (abs(least) < math.inf) & (abs(most) < math.inf),
            f"torch.histc: range of [{least}, {most}] is not finite",
        )
        require(least <= most, "torch.histc: max must be larger than min")
        low, high = g.scalar(least, x.dtype), g.scalar(most, x.dtype)
    counts = g.full([bins], 0, torch.int64)
    if x.is_empty:
        return Out(counts, g.dtype)
    margin = low.eq(high).cast(x.dtype)
    low, high = low - margin, high + margin
    inside = (x >= low) & (x <= high)
    index = g.op("Clip", ((x - low) * bins / (high - low)).cast(torch.int64), 0, bins - 1)
    return Out(g.op("ScatterElements", counts, index, inside.cast(torch.int64), reduction="add"), g.dtype)


@composite(aten.bincount)
def bincount(x: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    is_integral = not (x.is_floating_point() or x.is_complex() or x.dtype == torch.bool)
    require(is_integral, f"bincount is not implemented for {x.dtype}", NotImplementedError)
    require(minlength >= 0, "minlength should be >= 0")
    if x.shape == (0,):
        return x.new_zeros(minlength, dtype=torch.int64)
    least, most = map(int, x.aminmax())
    require(x.dim() == 1 and least >= 0, "bincount only supports 1-d non-negative integral inputs.")
    if weights is None:
        weights = torch.ones_like(x, dtype=torch.int64)
    elif weights.dtype != torch.float32:
        weights = weights.double()
    require(weights.shape == x.shape, "weights should be 1-d and have the same length as input")
    return weights.new_zeros(max(most + 1, minlength)).scatter_add(0, x.long(), weights)


def _runs(x: Tensor, order: Tensor | None = None) -> tuple[Tensor, Tensor, Tensor]:
    """Of the runs of equal slices in `x[order]`: their first slices, the run of each slice, their lengths."""
    size = len(x)
    if size == 0:
        return x.clone(), x.new_empty(0, dtype=torch.int64), x.new_empty(0, dtype=torch.int64)
    x = x if order is None else x.index_select(0, order)
    changes = (x[1:] != x[:-1]).reshape(size - 1, x[0].numel()).any(1)
    edge = changes.new_ones(1)
    bounds = torch.cat([edge, changes, edge]).nonzero().flatten()
    runs = torch.cat([~edge, changes]).cumsum(0)
    return (
        x.index_select(0, bounds[:-1]),
        runs if order is None else runs.scatter(0, order, runs),
        bounds.diff(),
    )


def _distinct_elements(x: Tensor, sort: bool, with_inverse: bool, with_counts: bool) -> tuple[Tensor, ...]:
    flat = x.flatten()
    values, inverse, counts = _runs(flat, flat.argsort(stable=True) if sort else None)
    inverse = inverse.view(x.shape) if with_inverse else inverse.new_empty(0)
    return values, inverse, counts if with_counts else counts.new_empty(0)


def _distinct_slices(x: Tensor, dim: int, sort: bool) -> tuple[Tensor, ...]:
    require(x.dim() > 0, f"Dimension specified as {dim} but tensor has no dimensions", IndexError)
    slices = x.movedim(wrap_dim(dim, x.dim()), 0)
    require(
        0 not in slices.shape[1:],
        "There are 0 sized dimensions, and they aren't selected, so unique cannot be applied",
    )
    order = None
    if sort:
        order = torch.arange(len(slices), device=x.device)
        for column in reversed(slices.unsqueeze(-1).flatten(1).unbind(1)):
            order = order.index_select(0, column.index_select(0, order).argsort(stable=True))
    values, inverse, counts = _runs(slices, order)
    return values.movedim(0, dim), inverse, counts


@composite(aten._unique2)
def unique(
    x: Tensor, sort: bool = True, with_inverse: bool = False, with_counts: bool = False
) -> tuple[Tensor, ...]:
    return _distinct_elements(x, True, with_inverse, with_counts)


@composite(aten._unique)
def unique_without_counts(x: Tensor, sort: bool = True, with_inverse: bool = False) -> tuple[Tensor, ...]:
    return _distinct_elements(x, True, with_inverse, False)[:2]


@composite(aten.unique_dim)
def unique_dim(x: Tensor, dim: int, *wanted: bool) -> tuple[Tensor, ...]:
    return _distinct_slices(x, dim, sort=True)


@composite(aten.unique_dim_consecutive)
def unique_dim_consecutive(x: Tensor, dim: int, *wanted: bool) -> tuple[Tensor, ...]:
    return _distinct_slices(x, dim, sort=False)


@composite(aten.unique_consecutive)
def unique_consecutive(
    x: Tensor, with_inverse: bool = False, with_counts: bool = False, dim: int | None = None
) -> tuple[Tensor, ...]:
    if dim is None or (dim == 0 and x.dim() == 1):
        return _distinct_elements(x, False, with_inverse, with_counts)
    return _distinct_slices(x, dim, sort=False)
