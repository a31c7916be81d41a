"""Writes and reductions at indices and under masks."""

import math

import torch

from ...lower import Graph, Int, Number, Value, broadcast, lowering, require, same, wrap_dim
from ...primitives.indices import ScatterSlices, scatter
from ..shared.indices import at_least_1d, first_true, in_range, index_of_slices, listed, running_count

aten = torch.ops.aten

_REDUCTIONS = {
    "add": "add",
    "sum": "add",
    "mean": "add",
    "multiply": "mul",
    "prod": "mul",
    "amax": "max",
    "max": "max",
    "amin": "min",
    "min": "min",
}


def _neutral(reduction: str, dtype: torch.dtype) -> Number:
    if reduction in ("add", "mul"):
        return int(reduction == "mul")
    if dtype == torch.bool:
        return reduction == "min"
    if dtype.is_floating_point:
        return torch.inf if reduction == "min" else -torch.inf
    return torch.iinfo(dtype).max if reduction == "min" else torch.iinfo(dtype).min


def _mean(g: Graph, sums: Value, counts: Value) -> Value:
    require(sums.dtype != torch.bool, "the mean is not implemented for 'Bool'", NotImplementedError)
    counts = g.op("Max", counts, 1)
    if sums.is_float:
        return sums / counts.cast(sums.dtype)
    sums = sums.cast(torch.int64)
    return (sums - g.op("Mod", sums, counts)) / counts


def _combine_elements(
    g: Graph, x: Value, dim: int, index: Value, source: Value, how: str | None, include_self: bool
) -> Value:
    """Reduces `source` into `x` at `index`, which is in range and has the shape of `source`."""
    if how is None:
        return scatter(g, x, dim, index, source)
    reduction = _REDUCTIONS[how]
    if not include_self:
        x = scatter(g, x, dim, index, g.full(index.shape, _neutral(reduction, x.dtype), x.dtype))
    result = scatter(g, x, dim, index, source, reduction)
    if how != "mean":
        return result
    counts = g.full(x.shape, int(include_self), torch.int64)
    return _mean(g, result, scatter(g, counts, dim, index, g.full(index.shape, 1, torch.int64), "add"))


def _combine_slices(
    g: Graph, x: Value, dim: int, index: Value, source: Value, how: str | None, include_self: bool
) -> Value:
    """The same for an `index` that names whole slices, as `ScatterSlices` takes it."""
    if how is None:
        return ScatterSlices(x, dim, index, source, None).output
    reduction = _REDUCTIONS[how]
    if not include_self:
        neutral = g.full(source.shape, _neutral(reduction, x.dtype), x.dtype)
        x = ScatterSlices(x, dim, index, neutral, None).output
    result = ScatterSlices(x, dim, index, source, reduction).output
    if how != "mean":
        return result
    counts = g.full((*index.shape[:-1], x.shape[dim]), int(include_self), torch.int64)
    counts = ScatterSlices(counts, index.rank - 1, index, g.full(index.shape, 1, torch.int64), "add").output
    return _mean(g, result, counts.reshape([*counts.shape] + [1] * (x.rank - dim - 1)))


def _at_elements(
    g: Graph,
    x: Value,
    dim: int,
    index: Value,
    source: Value,
    how: str | None = None,
    include_self: bool = True,
) -> Value:
    """`source` is a number or is at least as large as `index`."""
    if index.is_empty:
        return x
    shape, x, index = x.shape, at_least_1d(x), at_least_1d(index)
    dim = wrap_dim(dim, x.rank)
    for d in range(source.rank):
        source = source.slice(d, 0, index.shape[d])
    source = source.expand(index.shape)
    is_across = same(index.shape, [index.shape[d] if d == dim else n for d, n in enumerate(x.shape)])
    slices = index_of_slices(index, dim) if is_across else None
    index = in_range(g, index if slices is None else slices, x.shape[dim], dim, RuntimeError)
    combine = _combine_elements if slices is None else _combine_slices
    return combine(g, x, dim, index, source, how, include_self).reshape(shape)


@lowering(aten.scatter.src, aten.scatter.value, widen=False, fits=["value"])
def scatter_elements(g: Graph, x: Value, dim: int, index: Value, source: Value) -> Value:
    return _at_elements(g, x, dim, index, source)


@lowering(aten.scatter_add)
def scatter_add(g: Graph, x: Value, dim: int, index: Value, source: Value) -> Value:
    return _at_elements(g, x, dim, index, source, "add")


@lowering(aten.scatter.reduce, aten.scatter.value_reduce, aten.scatter_reduce.two, fits=["value"])
def scatter_reduce(
    g: Graph, x: Value, dim: int, index: Value, source: Value, how: str, include_self: bool = True
) -> Value:
    return _at_elements(g, x, dim, index, source, how, include_self)


def _at_slices(
    g: Graph,
    x: Value,
    dim: int,
    index: Value,
    source: Value,
    how: str | None = None,
    include_self: bool = True,
) -> Value:
    """`source` has a slice along `dim` for each element of `index`."""
    if index.is_empty:
        return x
    shape, x = x.shape, at_least_1d(x)
    dim = wrap_dim(dim, x.rank)
    source = source.reshape([index.numel if d == dim else n for d, n in enumerate(x.shape)])
    index = in_range(g, at_least_1d(index), x.shape[dim], dim)
    return _combine_slices(g, x, dim, index, source, how, include_self).reshape(shape)


@lowering(aten.index_copy, widen=False)
def index_copy(g: Graph, x: Value, dim: int, index: Value, source: Value) -> Value:
    return _at_slices(g, x, dim, index, source)


@lowering(aten.index_add, host=["index"], fits=["alpha"])
def index_add(g: Graph, x: Value, dim: int, index: Value, source: Value, alpha: Number) -> Value:
    return _at_slices(g, x, dim, index, source if alpha == 1 else source * alpha, "add")


@lowering(aten.index_reduce)
def index_reduce(
    g: Graph, x: Value, dim: int, index: Value, source: Value, how: str, include_self: bool
) -> Value:
    return _at_slices(g, x, dim, index, source, how, include_self)


@lowering(aten.index_fill_.int_Scalar, aten.index_fill_.int_Tensor, widen=False, meta=False, fits=["value"])
def index_fill_(g: Graph, x: Value, dim: int, index: Value, value: Value) -> None:
    require(
        value.rank == 0,
        f"index_fill_ only supports a 0-dimensional value tensor, but got {value.rank} dimension(s).",
    )
    require(index.dtype == torch.int64, "index_fill_(): Expected dtype int64 for index.", IndexError)
    require(index.rank <= 1, "Index has to be a vector/scalar")
    dim = wrap_dim(dim, x.rank)
    if index.is_empty or any(n == 0 for d, n in enumerate(x.shape) if d != dim):
        return
    shape, index = at_least_1d(x).shape, at_least_1d(index)
    index = in_range(g, index, shape[dim], dim, wrap=True)
    chosen = scatter(
        g, g.full([shape[dim]], False, torch.bool), 0, index, g.full(index.shape, True, torch.bool)
    )
    chosen = chosen.reshape([n if d == dim else 1 for d, n in enumerate(x.shape)])
    g.write(x, g.where(chosen, value.cast(x.dtype), x))


def _check_source(g: Graph, x: Value, source: Value) -> None:
    first, second = g.dtype_of(x), g.dtype_of(source)
    require(
        first == second,
        f"{g.op_name}: expected self and source to have same dtypes but got {first} and {second}",
    )


@lowering(aten.put_, meta=False)
def put_(g: Graph, x: Value, index: Value, source: Value, accumulate: bool) -> None:
    require(index.dtype == torch.int64, f"put_(): Expected a long tensor for index, but got {index.dtype}")
    _check_source(g, x, source)
    require(
        source.numel == index.numel,
        "put_(): Expected source and index to have the same number of elements, "
        f"but got source.numel() = {source.numel}, index.numel() = {index.numel}",
        IndexError,
    )
    if index.is_empty:
        return
    require(x.numel > 0, "put_(): Tried to put elements into an empty tensor", IndexError)
    index = g.checked_index(index, x.numel, "index out of range", wrap=True)
    flat, index, source = (v.reshape([v.numel]) for v in (x, index, source))
    g.write(x, ScatterSlices(flat, 0, index, source, "add" if accumulate else None).output.reshape(x.shape))


@lowering(aten.masked_scatter_, widen=False, meta=False)
def masked_scatter_(g: Graph, x: Value, mask: Value, source: Value) -> None:
    _check_source(g, x, source)
    require(
        mask.dtype == torch.bool,
        f"masked_scatter_ only supports boolean masks, but got mask with dtype {mask.dtype}",
    )
    require(
        broadcast(x.shape, mask.shape) == x.shape,
        f"The mask's shape {listed(mask.shape)} does not broadcast to {listed(x.shape)}",
    )
    if x.is_empty:
        return
    mask = mask.expand(x.shape)
    counts = running_count(g, mask.reshape([x.numel]))
    g.check(
        counts.select(0, x.numel - 1) <= source.numel, "Number of elements of source < number of ones in mask"
    )
    if not source.is_empty:
        positions = g.op("Clip", counts - 1, 0, source.numel - 1)
        g.write(x, g.where(mask, source.reshape([source.numel]).gather(0, positions).reshape(x.shape), x))


@lowering(aten.masked_scatter_backward, widen=False, meta=False)
def masked_scatter_backward(g: Graph, grad: Value, mask: Value, sizes: list[Int]) -> Value:
    require(mask.dtype == torch.bool, "masked_select: expected BoolTensor for mask")
    shape = broadcast(grad.shape, mask.shape)
    zeros = g.full(sizes, 0, grad.dtype)
    grad, mask = (v.expand(shape).reshape([math.prod(shape)]) for v in (grad, mask))
    if grad.is_empty:
        return zeros
    positions = first_true(g, mask, zeros.numel)
    return g.where(positions < 0, 0, grad.gather(0, g.op("Max", positions, 0))).reshape(sizes)
