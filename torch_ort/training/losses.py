"""The losses of every front end, on graph values. Most give one loss per element."""

from collections.abc import Callable

import torch

from ..graph import Value
from . import dynamic

REDUCTIONS: dict[str, Callable[[Value], Value]] = {
    "mean": dynamic.mean,
    "sum": dynamic.total,
    "none": lambda losses: losses,
}


def squared(error: Value) -> Value:
    return error * error


def absolute(error: Value) -> Value:
    return abs(error)


def elastic(error: Value, l1_weight: float, l2_weight: float) -> Value:
    """Also the penalty on a weight."""
    if not l1_weight:
        return squared(error) * l2_weight
    return absolute(error) * l1_weight + squared(error) * l2_weight


def binary_cross_entropy_with_logits(logits: Value, target: Value, pos_weight: Value | None = None) -> Value:
    # Softplus cannot overflow, and unlike the form with max and abs it has the right gradient at zero.
    positive = target if pos_weight is None else target * pos_weight
    return (1 - target) * _softplus(logits) + positive * _softplus(-logits)


def _softplus(x: Value) -> Value:
    if x.dtype != torch.float64:
        return x.g.op("Softplus", x)
    # ONNX Runtime has no such kernel. The shift cancels, in the gradient too.
    shift = x.g.op("Relu", x)
    return shift + ((-shift).exp() + (x - shift).exp()).log()


def log_loss(probabilities: Value, labels: Value, eps: float) -> Value:
    """-ln p[label], shaped like the `[N, 1]` labels. The probabilities are clipped and renormalised."""
    clipped = dynamic.clip(probabilities, eps, 1 - eps)
    return -(_pick(clipped, labels) / dynamic.total(clipped, [1], keepdims=True)).log()


def cross_entropy(
    scores: Value,
    labels: Value,
    rank: int,
    weight: Value | None = None,
    reduction: str = "mean",
    ignore_index: int | None = None,
) -> Value:
    """PyTorch's `cross_entropy` of `scores` with `rank` dims. It reduces, as its mean is a weighted one."""
    g = scores.g
    labels = labels.cast(torch.int64)
    ignored = None if ignore_index is None else labels.eq(ignore_index)
    if ignored is not None:
        labels = g.where(ignored, 0, labels)
    # Before opset 13, LogSoftmax means what it says only along the last axis.
    classes_last = scores.permute([0, *range(2, rank), 1])
    picked = _pick(g.op("LogSoftmax", classes_last, axis=-1), dynamic.unsqueeze(labels, [-1]))
    # The shape is that of the scores, so that too few labels fail the run.
    losses = -dynamic.reshape(picked, dynamic.shape_of(scores, [0, *range(2, rank)]))
    if weight is None and ignored is None:
        return REDUCTIONS[reduction](losses)
    shares = dynamic.full_like(losses, 1) if weight is None else g.op("Gather", weight, labels)
    losses = losses * shares
    if ignored is not None:
        losses, shares = g.where(ignored, 0, losses), g.where(ignored, 0, shares)
    if reduction != "mean":
        return REDUCTIONS[reduction](losses)
    return dynamic.total(losses) / dynamic.total(shares)


def _pick(scores: Value, labels: Value) -> Value:
    """The score of each label, along the last axis. A label out of range fails the run."""
    g, labels = scores.g, labels.cast(torch.int64)
    # GatherElements would count a negative label from the end, so it is moved out of range.
    labels = g.where(labels < 0, labels - dynamic.shape_of(scores, [-1]), labels)
    return g.op("GatherElements", scores, labels, axis=-1)
