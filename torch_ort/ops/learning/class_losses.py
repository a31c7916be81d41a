"""Losses whose targets are class indices, and their gradients."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ...lower import Graph, Int, Number, Value, composite, lowering, require, same
from ...primitives.indices import failure_flag
from ...primitives.losses import MEAN, NONE, SUM, NllLoss, NllLossGradient, Targets, one_hot
from ...primitives.sums import total
from ..shared.checks import require_fits, require_float, require_operands, require_same_dtype, type_name
from .losses import reduced

aten = torch.ops.aten


def _targets(x: Value, target: Value, weight: Value | None, ignore_index: Int) -> Targets:
    classes = target.cast(torch.int64).reshape((x.shape[0], *x.shape[2:]))
    return Targets(
        classes, x.shape[1], ignore_index, None if weight is None else weight.reshape([x.shape[1]])
    )


def _check_targets(g: Graph, targets: Targets, failed: Value) -> None:
    classes, count, ignored, _ = targets

    def culprits() -> dict[str, Value]:
        return {"index": g.first_where(((classes < 0) | (classes >= count)) & classes.ne(ignored), classes)}

    g.check_flag(failed, "Target {index} is out of bounds.", IndexError, culprits)


def _nll(
    g: Graph, x: Value, target: Value, weight: Value | None, reduction: int, ignore_index: Int
) -> tuple[Value, Value]:
    targets, zero = _targets(x, target, weight, ignore_index), g.scalar(0, x.dtype)
    if not x.is_empty:
        loss, total_weight, failed = NllLoss(x, targets, reduction).outputs
        _check_targets(g, targets, failed)
        return loss, total_weight
    if not target.is_empty:
        _check_targets(g, targets, failure_flag(targets.classes.eq(ignore_index)))
    if reduction == NONE:
        return zero.expand(targets.classes.shape), zero
    return zero / zero if reduction == MEAN else zero, zero


def _nll_gradient(
    g: Graph,
    grad: Value,
    x: Value,
    target: Value,
    weight: Value | None,
    reduction: int,
    ignore_index: Int,
    total_weight: Value,
) -> Value:
    if x.is_empty:
        return g.full(x.shape, 0, x.dtype)
    grad = grad.reshape((x.shape[0], *x.shape[2:]) if reduction == NONE else [])
    if reduction == MEAN:
        grad = grad / total_weight.reshape([])
    targets = _targets(x, target, weight, ignore_index)
    gradient, failed = NllLossGradient(grad, targets, x.shape).outputs
    _check_targets(g, targets, failed)
    return gradient


def _check_nll_dtypes(g: Graph, x: Value, target: Value, *floats: Value | None) -> None:
    require_float(g)
    require_same_dtype(g, x, *floats)
    message = f"expected target dtype to be Long or Byte, but got {type_name(g.dtype_of(target))}"
    require(target.dtype in (torch.int64, torch.uint8), message)


@lowering(aten.nll_loss_forward)
def nll_loss(
    g: Graph, x: Value, target: Value, weight: Value | None, reduction: int, ignore_index: Int
) -> tuple[Value, Value]:
    _check_nll_dtypes(g, x, target, weight)
    if x.rank == 2:
        return _nll(g, x, target, weight, reduction, ignore_index)
    # A lone sample is always summed.
    return _nll(g, x.unsqueeze(0), _first(target), weight, reduction or SUM, ignore_index)


def _first(target: Value) -> Value:
    require(
        target.numel == 1, f"For 1D input, 1D target must have size 1, but got {target.numel}", ValueError
    )
    return target


@lowering(aten.nll_loss_backward)
def nll_loss_backward(
    g: Graph,
    grad: Value,
    x: Value,
    target: Value,
    weight: Value | None,
    reduction: int,
    ignore_index: Int,
    total_weight: Value,
) -> Value:
    _check_nll_dtypes(g, x, target, weight, grad, total_weight)
    rows, target = (x, target) if x.rank == 2 else (x.unsqueeze(0), _first(target))
    return _nll_gradient(g, grad, rows, target, weight, reduction, ignore_index, total_weight).reshape(
        x.shape
    )


def _check_spatial(g: Graph, x: Value, target: Value, weight: Value | None) -> None:
    only = "only batches of spatial"
    require(
        target.rank == 3, f"{only} targets supported (3D tensors) but got targets of dimension: {target.rank}"
    )
    require(x.rank == 4, f"{only} inputs supported (4D tensors), but got input of dimension: {x.rank}")
    require(
        weight is None or weight.numel == x.shape[1],
        "weight tensor should be defined either for all or no classes",
    )
    sizes = f"(got input: {list(x.shape)} , target: {list(target.shape)})"
    require(same((x.shape[0], *x.shape[2:]), target.shape), f"size mismatch {sizes}")
    require_operands(g, torch.int64, target)
    _check_nll_dtypes(g, x, target, weight)


@lowering(aten.nll_loss2d_forward, meta=False)
def nll_loss2d(
    g: Graph, x: Value, target: Value, weight: Value | None, reduction: int, ignore_index: Int
) -> tuple[Value, Value]:
    _check_spatial(g, x, target, weight)
    return _nll(g, x, target, weight, reduction, ignore_index)


@lowering(aten.nll_loss2d_backward, meta=False)
def nll_loss2d_backward(
    g: Graph,
    grad: Value,
    x: Value,
    target: Value,
    weight: Value | None,
    reduction: int,
    ignore_index: Int,
    total_weight: Value,
) -> Value:
    _check_spatial(g, x, target, weight)
    require_same_dtype(g, x, grad, total_weight)
    fits = same(grad.shape, target.shape) if reduction == NONE else grad.numel == 1
    require(fits, f"grad_output of size {list(grad.shape)} does not match the loss")
    require(total_weight.numel == 1, "expected total_weight to be a single element tensor")
    return _nll_gradient(g, grad, x, target, weight, reduction, ignore_index, total_weight)


def _samples_and_classes(shape: Sequence[Int]) -> tuple[Int, Int]:
    message = f"Expected non-empty vector or matrix with optional 0-dim batch size, but got: {list(shape)}"
    require(len(shape) <= 2 and (not shape or shape[-1] != 0), message)
    return (1, 1, *shape)[-2:]  # type: ignore[return-value]


def _margins(
    g: Graph, x: Value, target: Value, p: float, margin: Number, weight: Value | None
) -> tuple[Value, Value, Value]:
    """How far each other class is within the target's margin, where the target is, and each row's factor."""
    samples, count = _samples_and_classes(x.shape)
    require(int(p) in (1, 2), "only p == 1 and p == 2 supported")
    require(
        target.rank <= 1 and target.numel == samples,
        f"inconsistent target size, expected {samples} but got {list(target.shape)}",
    )
    if weight is not None:
        message = f"inconsistent weight size, expected {count} but got {list(weight.shape)}"
        require(weight.rank <= 1 and weight.numel == count, message)
    require_float(g)
    require_operands(g, torch.int64, target)
    require_same_dtype(g, x, weight)
    rows, classes = x.reshape([samples, count]), target.reshape([samples])
    if rows.is_empty:
        return rows, rows.eq(0), g.scalar(1, x.dtype)
    require_fits(margin, x.dtype)
    classes = g.checked_index(classes, count, "target out of range", RuntimeError)
    is_target = one_hot(g, classes, count)
    excess = margin - rows.pick(1, classes.unsqueeze(1)) + rows
    weights = (
        g.scalar(1, x.dtype) if weight is None else weight.reshape([count]).gather(0, classes.unsqueeze(1))
    )
    return g.where(~is_target & (excess > 0), excess, 0), is_target, weights / count


@lowering(aten.multi_margin_loss, meta=False)
def multi_margin_loss(
    g: Graph, x: Value, target: Value, p: float, margin: Number, weight: Value | None, reduction: int
) -> Value:
    excess, _, factor = _margins(g, x, target, p, margin, weight)
    losses = total(g.where(excess > 0, (excess if int(p) == 1 else excess * excess) * factor, 0), [1])
    return reduced(losses.reshape(target.shape), reduction)


@lowering(aten.multi_margin_loss_backward, meta=False)
def multi_margin_loss_backward(
    g: Graph,
    grad: Value,
    x: Value,
    target: Value,
    p: float,
    margin: Number,
    weight: Value | None,
    reduction: int,
) -> Value:
    excess, is_target, factor = _margins(g, x, target, p, margin, weight)
    require_same_dtype(g, x, grad)
    samples = excess.shape[0]
    require(grad.numel == (samples if reduction == NONE else 1), "grad_output does not match the loss")
    slopes = g.where(excess > 0, factor if int(p) == 1 else 2 * excess * factor, 0)
    slopes = g.where(is_target, -total(slopes, [1], keepdim=True), slopes) * grad.reshape([grad.numel, 1])
    return (slopes / samples if reduction == MEAN else slopes).reshape(x.shape)


def _label_margins(x: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    """By how much each class that is no label comes too near each label, and which class each label is.

    Both are [samples, labels, classes], with as many labels as the sample that has most.
    """
    samples, count = map(int, _samples_and_classes(x.shape))
    fits = target.shape == x.shape if x.dim() == 2 else target.dim() <= 1 and target.numel() == count
    require(fits, f"inconsistent target size: {list(target.shape)} for input of size: {list(x.shape)}")
    message = f"\"multilabel_margin_loss\" not implemented for '{type_name(x.dtype)}'"
    require(x.is_floating_point(), message, NotImplementedError)
    require(target.dtype == torch.int64, f"expected scalar type Long but found {type_name(target.dtype)}")
    rows, labels = x.reshape(samples, count), target.reshape(samples, count)
    require(bool(((labels >= -1) & (labels < count)).all()), "argument #2 'target' is out of range")
    listed = (labels < 0).cumsum(1) == 0
    most = int(listed.any(0).sum())
    labels, listed = labels[:, :most], listed[:, :most, None]
    is_label = (labels[:, :, None] == torch.arange(count, device=x.device)) & listed
    excess = 1 - rows.gather(1, labels.clamp_min(0))[:, :, None] + rows[:, None]
    return torch.where(listed & ~is_label.any(1, keepdim=True) & (excess > 0), excess, 0), is_label


@composite(aten.multilabel_margin_loss_forward)
def multilabel_margin_loss(x: Tensor, target: Tensor, reduction: int) -> tuple[Tensor, Tensor]:
    excess, is_label = _label_margins(x, target)
    losses = (excess.sum((1, 2)) / excess.shape[2]).reshape(x.shape[:-1])
    loss = losses if reduction == NONE else losses.mean() if reduction == MEAN else losses.sum()
    return loss, is_label.any(1).to(x.dtype).reshape(target.shape)


@composite(aten.multilabel_margin_loss_backward)
def multilabel_margin_loss_backward(
    grad: Tensor, x: Tensor, target: Tensor, reduction: int, is_target: Tensor
) -> Tensor:
    excess, is_label = _label_margins(x, target)
    samples, _, count = excess.shape
    too_near = excess > 0
    slopes = (too_near.sum(1) - (too_near.sum(2, keepdim=True) * is_label).sum(1)).to(x.dtype)
    return (slopes * grad.reshape(-1, 1) / (count * samples if reduction == MEAN else count)).reshape(x.shape)
