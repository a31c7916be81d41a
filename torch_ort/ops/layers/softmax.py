"""Softmax in its forms, and their gradients."""

import torch

from ...lower import Graph, Value, lowering, require, same, wrap_dim
from ...primitives.softmax import SafeSoftmax, SoftmaxGradient, plain_softmax, shifted_logsumexp
from ...primitives.sums import total
from ..shared.checks import require_dtype, require_float, require_same_dtype

aten = torch.ops.aten


@lowering(aten._softmax)
def softmax(g: Graph, x: Value, dim: int) -> Value:
    require_float(g)
    return plain_softmax(x, dim)


@lowering(aten._log_softmax)
def log_softmax(g: Graph, x: Value, dim: int) -> Value:
    require_float(g)
    # ORT's LogSoftmax does not spread NaN over a row of float64, and transposes for any dim but the last.
    if x.dtype == torch.float64 or wrap_dim(dim, x.rank) != x.rank - 1:
        top, rest = shifted_logsumexp(x, dim)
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
        return SafeSoftmax(wide.reshape([1])).output.reshape([]).cast(x.dtype)
    return SafeSoftmax(wide.movedim(dim, -1)).output.movedim(-1, dim).cast(x.dtype)


def _check_backward(g: Graph, grad: Value, y: Value) -> None:
    require_float(g)
    require_same_dtype(g, y, grad)
    require(
        same(grad.shape, y.shape), f"expected a gradient of size {list(y.shape)}, but got {list(grad.shape)}"
    )


@lowering(aten._softmax_backward_data)
def softmax_backward(g: Graph, grad: Value, y: Value, dim: int) -> Value:
    _check_backward(g, grad, y)
    return SoftmaxGradient(grad, y, dim).output


@lowering(aten._log_softmax_backward_data)
def log_softmax_backward(g: Graph, grad: Value, y: Value, dim: int) -> Value:
    _check_backward(g, grad, y)
    return grad - y.exp() * total(grad, [dim], keepdim=True)
