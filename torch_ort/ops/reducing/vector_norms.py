"""Norms of vectors, and the distances between them."""

import math

import torch
from torch import Tensor

from ...lower import Graph, Number, Value, composite, lowering, require, wrap_dim
from ...primitives.extremes import extreme
from ...primitives.sums import count, reduced_shape, total, total_of_squares

aten = torch.ops.aten

# Distances are taken a few rows at a time, so that at most about this many differences exist at once.
_MOST_DIFFERENCES = 1 << 24


def _norm(g: Graph, x: Value, p: float, dims: list[int] | None, keepdim: bool) -> Value:
    if x.is_empty:
        return g.full(reduced_shape(x, dims, keepdim), math.inf if p < 0 else 0, x.dtype)
    if p == 0:
        return total(x.ne(0).cast(x.dtype), dims, keepdim)
    if p == 1 or count(x, dims) == 1:
        return total(abs(x), dims, keepdim)
    if p == 2:
        return total_of_squares(x, dims, keepdim).sqrt()
    if math.isinf(p):
        return extreme(abs(x), p > 0, dims, keepdim)
    return total(abs(x) ** p, dims, keepdim) ** (1 / p)


@lowering(aten.linalg_vector_norm, aten.norm.ScalarOpt_dim, aten.norm.ScalarOpt_dim_dtype)
def norm(
    g: Graph,
    x: Value,
    p: float | None,
    dims: list[int] | None,
    keepdim: bool,
    dtype: torch.dtype | None = None,
) -> Value:
    x = x.cast(torch.promote_types(dtype or x.dtype, torch.float32))
    return _norm(g, x, 2 if p is None else p, dims or None, keepdim)


@lowering(aten.renorm)
def renorm(g: Graph, x: Value, p: float, dim: int, most: Number) -> Value:
    require(x.is_float, f"renorm: Expected a floating point tensor as input. Got {x.dtype}")
    require(most >= 0, f"renorm: expected maxnorm to be >= 0 but got {most}")
    norms = _norm(g, x, p, [d for d in range(x.rank) if d != wrap_dim(dim, x.rank)], keepdim=True)
    return x * g.where(norms > most, most / (norms + 1e-7), 1)


def _rows_at_once(differences_per_row: int) -> int:
    return max(1, _MOST_DIFFERENCES // max(1, differences_per_row))


def _length(differences: Tensor, p: float, skip_nan: bool) -> Tensor:
    if differences.shape[-1] == 0:
        return differences.sum(-1)
    if skip_nan:
        differences = differences.masked_fill(differences.isnan(), 0)
    if p == 0:  # Unlike the norm, this does not count a NaN as one.
        return differences.abs().ceil().clamp_max(1).sum(-1)
    return torch.linalg.vector_norm(differences, p, dim=-1)


def _distances(a: Tensor, b: Tensor, p: float, skip_nan: bool) -> Tensor:
    require(a.is_floating_point() and b.is_floating_point(), "cdist only supports floating-point dtypes")
    require(a.dtype == b.dtype, f"cdist expects one dtype, but got {a.dtype} and {b.dtype}")
    require(p >= 0, "cdist only supports non-negative p values")
    b = torch.broadcast_tensors(a[..., :1, :], b)[1] if a.shape[-2] else b
    parts = a.split(_rows_at_once(b.numel()), -2)
    return torch.cat([_length(part.unsqueeze(-2) - b.unsqueeze(-3), p, skip_nan) for part in parts], -2)


@composite(aten._cdist_forward)
def cdist(a: Tensor, b: Tensor, p: float, mode: int | None) -> Tensor:
    require(mode in (None, 0, 1, 2), f"possible modes: 0, 1, 2, but was: {mode}")
    return _distances(a, b, p, skip_nan=math.isinf(p))


def _slopes(differences: Tensor, p: float, lengths: Tensor) -> Tensor:
    """The derivative of `lengths` by `differences`, taken as zero where there is none."""
    if p == 0:
        return torch.zeros_like(differences)
    sizes = differences.abs()
    signs = torch.where(sizes > 0, differences.sign(), differences)  # A NaN stays.
    if p == 1:
        slopes = signs
    elif p == 2:
        slopes = differences / lengths
    elif math.isinf(p):
        slopes = signs * (1 - (sizes - lengths).abs().ceil().clamp_max(1))
    else:
        slopes = signs * sizes ** (p - 1) / lengths ** (p - 1)
    return slopes.masked_fill((lengths == 0) | (sizes == 0) if p < 1 else lengths == 0, 0)


@composite(aten._cdist_backward)
def cdist_backward(grad: Tensor, a: Tensor, b: Tensor, p: float, lengths: Tensor) -> Tensor:
    rows = _rows_at_once(math.prod(grad.shape[:-2]) * b.shape[-2] * b.shape[-1])
    parts = zip(*(x.split(rows, -2) for x in (grad, a, lengths)), strict=True)
    sums = [
        (weights.unsqueeze(-1) * _slopes(part.unsqueeze(-2) - b.unsqueeze(-3), p, length.unsqueeze(-1))).sum(
            -2
        )
        for weights, part, length in parts
    ]
    return torch.cat(sums, -2)


def _pairs(x: Tensor) -> Tensor:
    """Where each pair of rows of `x` is in the flattened matrix of their distances."""
    first, second = torch.triu_indices(len(x), len(x), 1, device=x.device)
    return first * len(x) + second


@composite(aten._pdist_forward)
def pdist(x: Tensor, p: float = 2) -> Tensor:
    return _distances(x, x, p, skip_nan=False).flatten().index_select(0, _pairs(x))


@composite(aten._pdist_backward)
def pdist_backward(grad: Tensor, x: Tensor, p: float, lengths: Tensor) -> Tensor:
    def square(condensed: Tensor) -> Tensor:
        upper = x.new_zeros(len(x) ** 2).scatter(0, _pairs(x), condensed).view(len(x), len(x))
        return upper + upper.T

    return cdist_backward(square(grad), x, x, p, square(lengths))
