"""The negative log likelihood of class indices, and its gradient."""

from collections.abc import Sequence
from typing import NamedTuple

import torch

from ..graph import Builder, Int, Primitive, Type, Value
from .indices import FLAG, CheckedIndex
from .sums import total

# PyTorch's codes for `reduction`.
NONE, MEAN, SUM = range(3)


def one_hot(g: Builder, classes: Value, count: Int) -> Value:
    """Whether each position along a new dim 1 is the sample's class."""
    # float32 is exact this far, and compares fastest.
    dtype = torch.float32 if count <= 2**24 else torch.int64
    positions = g.arange(count).cast(dtype).reshape([count] + [1] * (classes.rank - 1))
    return positions.eq(classes.cast(dtype).unsqueeze(1))


class Targets(NamedTuple):
    classes: Value
    size: Int
    """The number of classes."""
    ignored: Int
    weights: Value | None
    """One for each class."""

    def resolve(self, g: Builder, dtype: torch.dtype) -> tuple[Value, Value, Value, Value]:
        """Each sample's class, whether it is ignored and its weight; and the flag of the classes' check."""
        is_ignored = self.classes.eq(self.ignored)
        classes, failed = CheckedIndex(g.where(is_ignored, 0, self.classes), self.size, wrap=False).outputs
        weights = g.scalar(1, dtype) if self.weights is None else self.weights.gather(0, classes)
        return classes, is_ignored, weights, failed


class NllLoss(Primitive):
    """The loss of the scores `x`, the total weight, and the flag of the targets' check."""

    x: Value
    targets: Targets
    reduction: int

    def results(self) -> list[Type]:
        shape = self.targets.classes.shape if self.reduction == NONE else ()
        return [(self.x.dtype, shape), (self.x.dtype, ()), FLAG]

    def expand(self, g: Builder) -> list[Value]:
        classes, is_ignored, weights, failed = self.targets.resolve(g, self.x.dtype)
        losses = g.where(is_ignored, 0, -self.x.pick(1, classes.unsqueeze(1)).squeeze(1) * weights)
        if self.reduction == NONE:
            return [losses, g.scalar(0, self.x.dtype), failed]
        total_weight = total(g.where(is_ignored, 0, weights))
        return [
            total(losses) / total_weight if self.reduction == MEAN else total(losses),
            total_weight,
            failed,
        ]


class NllLossGradient(Primitive):
    """That of scores of `shape`, from a `grad` for each sample or one for all; and the flag likewise."""

    grad: Value
    targets: Targets
    shape: Sequence[Int]

    def results(self) -> list[Type]:
        return [(self.grad.dtype, self.shape), FLAG]

    def expand(self, g: Builder) -> list[Value]:
        classes, is_ignored, weights, failed = self.targets.resolve(g, self.grad.dtype)
        slopes = g.where(is_ignored, 0, -self.grad * weights)
        return [g.where(one_hot(g, classes, self.targets.size), slopes.unsqueeze(1), 0), failed]
