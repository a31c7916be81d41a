"""Sorting, and the elements at given ranks. NaN is the largest number, and ties keep their order."""

import math

import torch

from ...lower import Graph, Int, Value, lowering, require, wrap_dim
from ...primitives.extremes import extreme_index
from ...primitives.ordering import ranking
from ...primitives.sums import reduced_shape, total
from ..shared.checks import require_not_bool
from ..shared.reducing import at_least_vector, picked, require_elements

aten = torch.ops.aten


def _first(x: Value, dim: int, descending: bool, count: Int | None = None) -> tuple[Value, Value]:
    if not x.rank:
        return x, x.g.scalar(0, torch.int64)
    dim = wrap_dim(dim, x.rank)
    order = ranking(x, dim, descending, count)
    return x.pick(dim, order), order


@lowering(aten.sort.stable)
def sort(g: Graph, x: Value, stable: bool | None, dim: int, descending: bool) -> tuple[Value, Value]:
    return _first(x, dim, descending)


@lowering(aten.topk)
def topk(g: Graph, x: Value, k: Int, dim: int, largest: bool) -> tuple[Value, Value]:
    require(x.dtype != torch.bool, "topk does not support bool dtypes")
    return _first(x, dim, largest, k)


@lowering(aten.kthvalue, meta=False)
def kthvalue(g: Graph, x: Value, k: Int, dim: int, keepdim: bool) -> tuple[Value, Value]:
    require_elements("kthvalue", x, dim)
    require_not_bool(g)
    vector, dim = at_least_vector(x, dim)
    require(
        (k >= 1) & (k <= vector.shape[dim]), f"kthvalue(): selected number k out of range for dimension {dim}"
    )
    return picked(x, dim, ranking(vector, dim, count=k).narrow(dim, k - 1, 1), keepdim)


def _median_index(g: Graph, x: Value, dim: int, skip_nan: bool) -> Value:
    """That of the lower of two middle elements."""
    require_not_bool(g)
    order, size = ranking(x, dim), x.shape[dim]
    middle = order.narrow(dim, (size - 1) // 2, 1)
    if not x.is_float:
        return middle
    nans = total(x.isnan(), [dim], keepdim=True)
    if skip_nan:
        return g.where(nans < size, order.pick(dim, g.op("Max", size - 1 - nans, 0) / 2), middle)
    return g.where(nans > 0, extreme_index(x, True, dim), middle)


def _define_median(op: torch._ops.OpOverloadPacket, skip_nan: bool) -> None:
    @lowering(op.dim, meta=False)
    def over_dim(g: Graph, x: Value, dim: int, keepdim: bool) -> tuple[Value, Value]:
        require_elements("median", x, dim)
        vector, dim = at_least_vector(x, dim)
        return picked(x, dim, _median_index(g, vector, dim, skip_nan), keepdim)

    @lowering(op.default, meta=False)
    def of_all(g: Graph, x: Value) -> Value:
        if x.is_empty:
            return g.scalar(math.nan, torch.float32).cast(x.dtype)
        return over_dim(g, x.reshape([x.numel]), 0, False)[0]


_define_median(aten.median, skip_nan=False)
_define_median(aten.nanmedian, skip_nan=True)


@lowering(aten.mode, meta=False)
def mode(g: Graph, x: Value, dim: int, keepdim: bool) -> tuple[Value, Value]:
    """The smallest of the most frequent values, and its last index."""
    require_elements("mode", x, dim)
    vector, dim = at_least_vector(x, dim)
    if x.is_empty:
        return picked(x, dim, g.full(reduced_shape(vector, [dim], True), 0, torch.int64), keepdim)
    axis, (values, order) = g.scalar(dim, torch.int64), _first(vector, dim, descending=False)
    previous = values.gather(dim, g.op("Max", g.arange(vector.shape[dim]) - 1, 0))
    changes = g.op("CumSum", values.ne(previous).cast(torch.int64), axis)
    runs = changes - changes.narrow(dim, 0, 1)  # A leading NaN differs from itself.
    zeros, ones = (g.full(vector.shape, n, torch.int64) for n in (0, 1))
    lengths = g.op("ScatterElements", zeros, runs, ones, axis=dim, reduction="add")
    end = g.op("CumSum", lengths, axis).pick(dim, extreme_index(lengths, True, dim))
    return picked(x, dim, order.pick(dim, end - 1), keepdim)
