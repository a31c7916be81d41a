"""Reads at indices and under masks."""

import torch

from ...lower import Graph, Int, Value, composite, lowering, require, wrap_dim
from ...primitives.indices import GatherSlices
from ..shared.indices import (
    INDEX_DTYPES,
    at_least_1d,
    first_true,
    in_range,
    index_of_slices,
    slices_at,
    unravel,
)

aten = torch.ops.aten


@lowering(aten.index_select, widen=False, meta=False, host=["index"])
def index_select(g: Graph, x: Value, dim: int, index: Value) -> Value:
    dim = wrap_dim(dim, x.rank)
    require(index.rank <= 1, "index_select(): Index is supposed to be a vector", IndexError)
    require(index.dtype in INDEX_DTYPES, "index_select(): Expected dtype int32 or int64 for index")
    if not x.rank:
        require(
            index.numel == 1,
            f"index_select(): Index to scalar can have only 1 value, got {index.numel} value(s)",
        )
        return at_least_1d(x).gather(0, in_range(g, index.reshape([]), 1, dim))
    index = at_least_1d(index)
    if index.is_empty:
        return x.gather(dim, index)
    require(x.shape[dim] > 0, "index_select(): self indexing axis dim should be positive")
    return slices_at(x, dim, g.checked_index(index, x.shape[dim], "index out of range in self"))


@lowering(aten.gather, widen=False)
def gather(g: Graph, x: Value, dim: int, index: Value) -> Value:
    x, shape, index = at_least_1d(x), index.shape, at_least_1d(index)
    dim = wrap_dim(dim, x.rank)
    for other in range(x.rank):
        if other != dim:
            x = x.slice(other, 0, index.shape[other])
    slices = index_of_slices(index, dim)
    index = in_range(g, index if slices is None else slices, x.shape[dim], dim, RuntimeError)
    return (x.pick(dim, index) if slices is None else GatherSlices(x, dim, index).output).reshape(shape)


@lowering(aten.take, widen=False, meta=False)
def take(g: Graph, x: Value, index: Value) -> Value:
    require(index.dtype == torch.int64, f"take(): Expected a long tensor for index, but got {index.dtype}")
    if not index.is_empty:
        require(x.numel > 0, "take(): tried to take from an empty tensor", IndexError)
        index = g.checked_index(index, x.numel, "index out of range", wrap=True)
    return slices_at(x.reshape([x.numel]), 0, index)


@lowering(aten.nonzero_static, meta=False)
def nonzero_static(g: Graph, x: Value, size: Int, fill_value: Int) -> Value:
    require(size >= 0, "nonzero_static: 'size' must be an non-negative integer")
    if not x.rank:
        return g.full([size, 0], 0, torch.int64)
    positions = first_true(g, x.cast(torch.bool).flatten(), size)
    return g.where(positions < 0, fill_value, unravel(g, positions, x.shape)).transpose()


@composite(aten.nonzero)
def nonzero(x: torch.Tensor) -> torch.Tensor:
    mask = x.bool()
    return torch.nonzero_static(mask, size=int(mask.sum()))


@composite(aten.masked_select)
def masked_select(x: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    require(mask.dtype == torch.bool, "masked_select: expected BoolTensor for mask")
    mask, x = torch.broadcast_tensors(mask, x)
    return x.flatten().index_select(0, mask.flatten().nonzero().flatten())
