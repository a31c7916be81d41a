"""Losses that compare each element with its target, and their gradients."""

import torch

from ...lower import Graph, Number, Out, Value, broadcast, lowering, require, same
from ...primitives.elementary import log1p, maximum
from ...primitives.losses import MEAN, NONE
from ...primitives.sums import mean, total
from ..shared.checks import require_float, require_same_dtype

aten = torch.ops.aten


def reduced(losses: Value, reduction: int) -> Value:
    return losses if reduction == NONE else mean(losses) if reduction == MEAN else total(losses)


def _loss(g: Graph, losses: Value, x: Value, reduction: int) -> Out:
    keeps_layout = reduction == NONE and losses.rank == x.rank
    return Out(reduced(losses, reduction), order=g.order_of(x) if keeps_layout else None)


def _gradient(g: Graph, slope: Value, grad: Value, x: Value, reduction: int) -> Out:
    require_float(g)
    return Out(slope * (grad / x.numel if reduction == MEAN else grad), g.dtype_of(x))


@lowering(aten.mse_loss, promote="common", meta=False)
def mse_loss(g: Graph, x: Value, target: Value, reduction: int) -> Out:
    require_float(g)
    return _loss(g, (x - target) * (x - target), x, reduction)


@lowering(aten.mse_loss_backward, promote="common", meta=False)
def mse_loss_backward(g: Graph, grad: Value, x: Value, target: Value, reduction: int) -> Out:
    return _gradient(g, x - target, 2 * grad, x, reduction)


@lowering(aten.smooth_l1_loss, promote="common", meta=False)
def smooth_l1_loss(g: Graph, x: Value, target: Value, reduction: int, beta: Number) -> Out:
    require(beta >= 0, "smooth_l1_loss does not support negative values for beta.")
    require_float(g)
    gap = abs(x - target)
    return _loss(g, g.where(gap < beta, 0.5 * gap * gap / beta, gap - 0.5 * beta), x, reduction)


@lowering(aten.smooth_l1_loss_backward, promote="common", meta=False)
def smooth_l1_loss_backward(
    g: Graph, grad: Value, x: Value, target: Value, reduction: int, beta: Number
) -> Out:
    gap = x - target
    return _gradient(g, g.where(gap <= -beta, -1, g.where(gap >= beta, 1, gap / beta)), grad, x, reduction)


@lowering(aten.huber_loss, promote="common", meta=False)
def huber_loss(g: Graph, x: Value, target: Value, reduction: int, delta: Number) -> Out:
    require(delta > 0, "huber_loss does not support non-positive values for delta.")
    require_float(g)
    gap = abs(x - target)
    return _loss(g, g.where(gap < delta, 0.5 * gap * gap, delta * (gap - 0.5 * delta)), x, reduction)


@lowering(aten.huber_loss_backward, promote="common", meta=False)
def huber_loss_backward(g: Graph, grad: Value, x: Value, target: Value, reduction: int, delta: Number) -> Out:
    return _gradient(g, g.op("Clip", x - target, -delta, delta), grad, x, reduction)


def _shaped_like(g: Graph, target: Value, p: Value) -> Value:
    """Binary cross entropy ignores dims of size 1."""
    require_float(g)
    require_same_dtype(g, p, target)
    if target.rank != p.rank and target.numel == p.numel:
        return target.reshape(p.shape)
    fits = same(broadcast(p.shape, target.shape), p.shape)
    require(fits, f"a target of size {list(target.shape)} does not fit an input of size {list(p.shape)}")
    return target


def _weighted(x: Value, weight: Value | None) -> Value:
    if weight is None:
        return x
    shape = broadcast(x.shape, weight.shape)
    message = f"output with shape {list(x.shape)} doesn't match the broadcast shape {list(shape)}"
    require(same(shape, x.shape), message)
    return x * weight.cast(x.dtype)


@lowering(aten.binary_cross_entropy, meta=False)
def binary_cross_entropy(g: Graph, p: Value, target: Value, weight: Value | None, reduction: int) -> Out:
    target = _shaped_like(g, target, p)
    if not p.is_empty:
        g.check((p >= 0) & (p <= 1), "all elements of input should be between 0 and 1")
        g.check((target >= 0) & (target <= 1), "all elements of target should be between 0 and 1")
    losses = (target - 1) * maximum(log1p(-p), -100) - target * maximum(p.log(), -100)
    return _loss(g, _weighted(losses, weight), p, reduction)


@lowering(aten.binary_cross_entropy_backward, meta=False)
def binary_cross_entropy_backward(
    g: Graph, grad: Value, p: Value, target: Value, weight: Value | None, reduction: int
) -> Out:
    require_same_dtype(g, p, grad)
    slope = (p - _shaped_like(g, target, p)) / maximum((1 - p) * p, 1e-12)
    return _gradient(g, _weighted(slope, weight), grad, p, reduction)
