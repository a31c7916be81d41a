"""Sums, products, moments, extremes and tests over dims."""

import math

import torch

from ...lower import Graph, Number, Out, Value, composite, lowering, require, smax, smin
from ...primitives.elementary import isinf
from ...primitives.extremes import extreme, extreme_index, shift_for_exp
from ...primitives.scans import scan
from ...primitives.sums import any_of, as_rows, axes_of, count, mean, reduced_shape, total, total_of_squares
from ..shared.checks import require_not_bool
from ..shared.reducing import (
    accumulated_dtype,
    at_least_vector,
    converted,
    dims_or_all,
    picked,
)

aten = torch.ops.aten
Dims = list[int] | None


@lowering(aten.sum.dim_IntList)
def sum_(g: Graph, x: Value, dims: Dims, keepdim: bool, dtype: torch.dtype | None) -> Value:
    counts = x.dtype == torch.bool and dtype is None
    return total(x if counts else converted(g, x, accumulated_dtype(g, dtype)), dims or None, keepdim)


@lowering(aten.nansum, meta=False)
def nansum(g: Graph, x: Value, dims: Dims, keepdim: bool, dtype: torch.dtype | None) -> Out:
    numbers = g.where(x.isnan(), 0, x) if x.is_float else x
    return Out(sum_(g, numbers, dims_or_all(x, dims), keepdim, dtype), accumulated_dtype(g, dtype))


@lowering(aten.mean.dim)
def mean_(g: Graph, x: Value, dims: Dims, keepdim: bool, dtype: torch.dtype | None) -> Value:
    return mean(x.cast(torch.promote_types(dtype or x.dtype, torch.float32)), dims or None, keepdim)


@lowering(aten.count_nonzero.dim_IntList, meta=False)
def count_nonzero(g: Graph, x: Value, dims: list[int]) -> Value:
    return total(x.cast(torch.bool), dims_or_all(x, dims))


@lowering(aten.trace, meta=False)
def trace(g: Graph, x: Value) -> Value:
    require(x.rank == 2, f"trace: expected a matrix, but got tensor with dim {x.rank}")
    require_not_bool(g)
    diagonal = x if x.is_empty else x.flatten().gather(0, g.arange(smin(*x.shape)) * (x.shape[1] + 1))
    return sum_(g, diagonal, None, False, None)


def _product(g: Graph, x: Value, dims: Dims, keepdim: bool, dtype: torch.dtype | None) -> Out:
    dtype, shape = accumulated_dtype(g, dtype), reduced_shape(x, dims, keepdim)
    x = converted(g, x, dtype)
    if x.is_empty:
        return Out(g.full(shape, 1, dtype), dtype)
    if x.is_float:
        return Out(x.reduce("ReduceProd", dims, keepdim), dtype)
    # ReduceProd multiplies integers as doubles.
    (products,) = scan(lambda a, b: [a[0] * b[0]], [as_rows(x, dims).cast(torch.int64)], 1)
    return Out(products.select(1, count(x, dims) - 1).reshape(shape), dtype)


@lowering(aten.prod, meta=False)
def prod(g: Graph, x: Value, dtype: torch.dtype | None) -> Out:
    return _product(g, x, None, False, dtype)


@lowering(aten.prod.dim_int)
def prod_dim(g: Graph, x: Value, dim: int, keepdim: bool, dtype: torch.dtype | None) -> Out:
    return _product(g, x, [dim], keepdim, dtype)


def _define_moments(op: torch._ops.OpOverload, root: bool, with_mean: bool) -> None:
    @lowering(op, meta=False)
    def moments(g: Graph, x: Value, dims: Dims, correction: Number | None, keepdim: bool) -> list[Out]:
        require(x.is_float, "std and var only support floating point and complex dtypes")
        dims, wide = dims_or_all(x, dims), x.cast(torch.float64)
        center = mean(wide, dims, keepdim=True)
        if x.dtype == torch.float64:  # Makes up for the sum's rounding, so that equal numbers do not vary.
            center = center + g.where(isinf(center), 0, mean(wide - center, dims, keepdim=True))
        freedom = smax(count(x, dims) - (1 if correction is None else correction), 0)
        variance = total_of_squares(wide - center, dims, keepdim) / freedom
        results = [variance.sqrt() if root else variance, center.reshape(variance.shape)]
        return [Out(result, g.dtype) for result in results[: 1 + with_mean]]


_define_moments(aten.var.correction, root=False, with_mean=False)
_define_moments(aten.std.correction, root=True, with_mean=False)
_define_moments(aten.var_mean.correction, root=False, with_mean=True)
_define_moments(aten.std_mean.correction, root=True, with_mean=True)


@lowering(aten.logsumexp, promote="float", meta=False)
def logsumexp(g: Graph, x: Value, dims: list[int], keepdim: bool) -> Value:
    dims = dims_or_all(x, dims)
    if x.is_empty:
        return g.full(reduced_shape(x, dims, keepdim), -math.inf, x.dtype)
    top = shift_for_exp(x, dims)
    shift = g.where(abs(top) < math.inf, top, 0)
    sums = total((x - shift).exp(), dims, keepdim)
    return sums.log() + shift.reshape(sums.shape)


def _define_extremes(name: str, largest: bool) -> None:
    @lowering(getattr(aten, name).default, meta=False)
    def of_all(g: Graph, x: Value) -> Value:
        advice = "Specify the reduction dim with the 'dim' argument."
        require(
            not x.is_empty,
            f"{name}(): Expected reduction dim to be specified for input.numel() == 0. {advice}",
        )
        return extreme(x, largest)

    @lowering(getattr(aten, "a" + name))
    def over_dims(g: Graph, x: Value, dims: list[int], keepdim: bool) -> Value:
        return extreme(x, largest, dims or None, keepdim)

    @lowering(getattr(aten, name).dim)
    def with_index(g: Graph, x: Value, dim: int, keepdim: bool) -> tuple[Value, Value]:
        vector, dim = at_least_vector(x, dim)
        return picked(x, dim, extreme_index(vector, largest, dim), keepdim)

    @lowering(getattr(aten, "arg" + name))
    def index(g: Graph, x: Value, dim: int | None, keepdim: bool) -> Value:
        require(x.dtype != torch.bool, f"arg{name}(): does not support bool input")
        shape = reduced_shape(x, None if dim is None else [dim], keepdim)
        vector, dim = (x.reshape([x.numel]), 0) if dim is None else at_least_vector(x, dim)
        return extreme_index(vector, largest, dim).reshape(shape)


_define_extremes("max", largest=True)
_define_extremes("min", largest=False)


@lowering(aten.aminmax)
def aminmax(g: Graph, x: Value, dim: int | None, keepdim: bool) -> list[Value]:
    return [extreme(x, largest, None if dim is None else [dim], keepdim) for largest in (False, True)]


@composite(aten._aminmax, aten._aminmax.dim)
def old_aminmax(x: torch.Tensor, dim: int | None = None, keepdim: bool = False) -> tuple[torch.Tensor, ...]:
    return tuple(torch.aminmax(x, dim=dim, keepdim=keepdim))


@lowering(aten.any.default, aten.any.dim, aten.any.dims)
def any_(g: Graph, x: Value, dims: list[int] | int | None = None, keepdim: bool = False) -> Value:
    return any_of(x.cast(torch.bool), axes_of(x, [dims] if isinstance(dims, int) else dims), keepdim)


@lowering(aten.all.default, aten.all.dim, aten.all.dims)
def all_(g: Graph, x: Value, dims: list[int] | int | None = None, keepdim: bool = False) -> Value:
    return ~any_(g, ~x.cast(torch.bool), dims, keepdim)


@composite(aten.equal)
def equal(a: torch.Tensor, b: torch.Tensor) -> bool:
    require(
        a.device == b.device,
        f"Cannot compare two tensors on different devices. Got: {a.device} and {b.device}",
    )
    return a.shape == b.shape and bool((a == b).all())
