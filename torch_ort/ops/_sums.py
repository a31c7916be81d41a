"""Sums and means that stay accurate however long they are, and exact for integers."""

import math
from collections.abc import Sequence

import torch

from ..graph import Int, Value
from ..graph.shapes import wrap_dim

Dims = Sequence[int] | None
"""All dims if None, none if empty."""


def axes_of(x: Value, dims: Dims) -> list[int]:
    """`dims` of `x`, counted from the front and sorted."""
    return sorted({wrap_dim(d, x.rank) for d in (range(x.rank) if dims is None else dims)})[: x.rank]


def count(x: Value, dims: Dims = None) -> Int:
    """How many elements of `x` go into each result of a reduction over `dims`."""
    return math.prod(x.shape[d] for d in axes_of(x, dims))  # type: ignore[misc]


def reduced_shape(x: Value, dims: Dims, keepdim: bool) -> list[Int]:
    axes = axes_of(x, dims)
    return [1 if d in axes else n for d, n in enumerate(x.shape) if keepdim or d not in axes]


def as_rows(x: Value, dims: Dims) -> Value:
    """`x` as a matrix with a row for each result of a reduction over `dims`."""
    axes = axes_of(x, dims)
    kept = [d for d in range(x.rank) if d not in axes]
    return x.permute(kept + axes).reshape((count(x, kept), count(x, axes)))


def total(x: Value, dims: Dims = None, keepdim: bool = False) -> Value:
    """The sum of `x` over `dims`, in its own dtype; that of bools is int64."""
    g, axes, shape = x.g, axes_of(x, dims), reduced_shape(x, dims, keepdim)
    dtype = torch.int64 if x.dtype == torch.bool else x.dtype
    if not axes:
        return x.cast(dtype)
    if x.is_empty:
        return g.full(shape, 0, dtype)
    if x.dtype == torch.int64:
        # ReduceSum adds integers as doubles, and saturates; MatMul is exact, and wraps.
        rows = as_rows(x, axes)
        return (rows @ g.full((rows.shape[1], 1), 1, dtype)).reshape(shape)
    if not x.is_float:
        return x.cast(torch.int64).reduce("ReduceSum", axes, keepdim).cast(dtype)
    return x.cast(torch.float64).reduce("ReduceSum", axes, keepdim).cast(dtype)


def mean(x: Value, dims: Dims = None, keepdim: bool = False) -> Value:
    """The mean of the floats `x` over `dims`; NaN if there are none."""
    return total(x, dims, keepdim) / count(x, dims)
