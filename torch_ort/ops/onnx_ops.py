"""`torch.ops.ort`: three ONNX ops as they are, and the examples of `define_op`."""

from typing import Any

import torch
from torch import Tensor

from ..custom_ops import define_op
from ..lower import Graph, Value, require, wrap_dim
from ..primitives.sums import mean


def _save_gemm(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    a, b, c, *ctx.attributes = inputs
    ctx.c_shape = c.shape
    ctx.save_for_backward(a, b)


def _gemm_backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    (a, b), (alpha, beta, trans_a, trans_b) = ctx.saved_tensors, ctx.attributes
    left = alpha * grad @ (b if trans_b else b.T).to(grad.dtype)
    right = (a if trans_a else a.T).to(grad.dtype) @ grad * alpha
    grads = left.T if trans_a else left, right.T if trans_b else right, beta * grad.sum_to_size(ctx.c_shape)
    return *grads, None, None, None, None


@define_op(
    "ort::gemm(Tensor A, Tensor B, Tensor C, float alpha, float beta, int transA, int transB) -> Tensor",
    backward=_gemm_backward,
    setup_context=_save_gemm,
    promote="float",
)
def gemm(
    g: Graph, a: Value, b: Value, c: Value, alpha: float, beta: float, trans_a: int, trans_b: int
) -> Value:
    require(a.rank == b.rank == 2, f"gemm: A and B must be matrices, but have {a.rank} and {b.rank} dims")
    rows, inner = a.shape[::-1] if trans_a else a.shape
    other, columns = b.shape[::-1] if trans_b else b.shape
    require(inner == other, f"gemm: shapes cannot be multiplied ({rows}x{inner} and {other}x{columns})")
    fits = c.rank <= 2 and all(
        (n == m) | (n == 1) for n, m in zip(c.shape[::-1], (columns, rows), strict=False)
    )
    require(fits, f"gemm: C of shape {list(c.shape)} does not broadcast to {rows}x{columns}")
    if a.is_empty or b.is_empty:
        return (c * beta).expand((rows, columns))
    return g.op(
        "Gemm", a, b, c, shape=(rows, columns), alpha=alpha, beta=beta, transA=trans_a, transB=trans_b
    )


def _save_cat(ctx: Any, inputs: tuple[list[Tensor], int], output: Tensor) -> None:
    tensors, ctx.dim = inputs
    ctx.sizes = [x.shape[ctx.dim] for x in tensors]


def _cat_backward(ctx: Any, grad: Tensor) -> tuple[list[Tensor], None]:
    return list(torch.split(grad, ctx.sizes, ctx.dim)), None


@define_op(
    "ort::my_cat(Tensor[] tensors, int dim) -> Tensor",
    backward=_cat_backward,
    setup_context=_save_cat,
    promote="common",
)
def my_cat(g: Graph, tensors: list[Value], dim: int) -> Value:
    require(all(x.rank for x in tensors), "my_cat: zero-dimensional tensors cannot be concatenated")
    dim = wrap_dim(dim, tensors[0].rank)
    first, *others = [(x.rank, *x.shape[:dim], *x.shape[dim + 1 :]) for x in tensors]
    require(all(other == first for other in others), f"my_cat: sizes must match except in dimension {dim}")
    return g.concat(tensors, dim)


@define_op(
    "ort::batchnorm_inplace(Tensor(a!) X, Tensor scale, Tensor B, Tensor(b!) input_mean, "
    "Tensor(c!) input_var, float epsilon, float momentum) -> (Tensor(a!), Tensor(b!), Tensor(c!))",
    promote="common",
)
def batchnorm_inplace(
    g: Graph,
    x: Value,
    scale: Value,
    bias: Value,
    running_mean: Value,
    running_var: Value,
    epsilon: float,
    momentum: float,
) -> None:
    """As in ONNX, `momentum` is the weight of the old statistics, and the variance is biased."""
    written = (x, running_mean, running_var)
    require(all(g.dtype_of(v).is_floating_point for v in written), "batchnorm_inplace: expected floats")
    require(x.rank >= 2 and not x.is_empty, "batchnorm_inplace: X must have elements, and 2 or more dims")
    fits = all(v.shape == x.shape[1:2] for v in (scale, bias, running_mean, running_var))
    require(fits, f"batchnorm_inplace: expected scale, B and the statistics to have shape [{x.shape[1]}]")
    # In its own training mode, ORT's kernel writes into its inputs, which other nodes may have yet to read.
    dims = [0, *range(2, x.rank)]
    center = mean(x, dims, keepdim=True)
    batch_mean, batch_var = center.flatten(), mean((x - center) * (x - center), dims)
    y = g.op("BatchNormalization", x, scale, bias, batch_mean, batch_var, shape=x.shape, epsilon=epsilon)
    g.write(x, y)
    g.write(running_mean, running_mean * momentum + batch_mean * (1 - momentum))
    g.write(running_var, running_var * momentum + batch_var * (1 - momentum))
