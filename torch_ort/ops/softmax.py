"""Softmax in its forms, and their gradients."""

import math

import torch

from ..lower import Graph, Value, lowering, require, same, wrap_dim
from ._nn import require_same_dtype
from ._operands import require_dtype, require_float
from ._reducing import any_of
from ._sums import total

aten = torch.ops.aten


def _shifted_logsumexp(x: Value, dim: int) -> tuple[Value, Value]:
    """The largest element along `dim`, and the logsumexp of what is left once it is taken off."""
    top = x.reduce("ReduceMax", [dim], keepdim=True)
    return top, total((x - top).exp(), [dim], keepdim=True).log()


def plain_softmax(x: Value, dim: int) -> Value:
    if not x.rank:
        return plain_softmax(x.reshape([1]), 0).reshape([])
    return x.g.op("Softmax", x, axis=wrap_dim(dim, x.rank))


def safe_softmax_rows(g: Graph, x: Value) -> list[Value]:
    """Softmax and logsumexp over the last dim of an `x` that is not empty. A row of -inf gives 0 for both."""
    is_open = any_of(x.ne(-math.inf), [-1], keepdim=True)
    top, rest = _shifted_logsumexp(x, -1)
    twins = [g.where(is_open, plain_softmax(x, -1), 0), g.where(is_open, top + rest, 0).squeeze(-1)]
    return g.kernel("SafeSoftmax", [x], twins)


def softmax_gradient(g: Graph, grad: Value, y: Value, dim: int) -> Value:
    twin = y * (grad - total(grad * y, [dim], keepdim=True))
    if wrap_dim(dim, y.rank) != y.rank - 1:
        return twin
    return g.kernel("SoftmaxBackward", [grad, y], [twin])[0]


@lowering(aten._softmax)
def softmax(g: Graph, x: Value, dim: int) -> Value:
    require_float(g)
    return plain_softmax(x, dim)


@lowering(aten._log_softmax)
def log_softmax(g: Graph, x: Value, dim: int) -> Value:
    require_float(g)
    if (
        x.dtype == torch.float64 or not x.rank
    ):  # In float64, ORT's LogSoftmax does not spread NaN over the row.
        top, rest = _shifted_logsumexp(x, dim)
        return x - top - rest
    return g.op("LogSoftmax", x, axis=wrap_dim(dim, x.rank))


@lowering(aten._safe_softmax, widen=False, meta=False)
def safe_softmax(g: Graph, x: Value, dim: int, dtype: torch.dtype | None) -> Value:
    dim, x = wrap_dim(dim, x.rank), x.cast(dtype)
    if x.is_empty:
        return x
    require_dtype(g, x.is_float)
    wide = x.cast(torch.promote_types(x.dtype, torch.float32))
    if not x.rank:
        return safe_softmax_rows(g, wide.reshape([1]))[0].reshape([]).cast(x.dtype)
    return safe_softmax_rows(g, wide.movedim(dim, -1))[0].movedim(-1, dim).cast(x.dtype)


def _check_backward(g: Graph, grad: Value, y: Value) -> None:
    require_float(g)
    require_same_dtype(g, y, grad)
    require(
        same(grad.shape, y.shape), f"expected a gradient of size {list(y.shape)}, but got {list(grad.shape)}"
    )


@lowering(aten._softmax_backward_data)
def softmax_backward(g: Graph, grad: Value, y: Value, dim: int) -> Value:
    _check_backward(g, grad, y)
    return softmax_gradient(g, grad, y, dim)


@lowering(aten._log_softmax_backward_data)
def log_softmax_backward(g: Graph, grad: Value, y: Value, dim: int) -> Value:
    _check_backward(g, grad, y)
    return grad - y.exp() * total(grad, [dim], keepdim=True)
