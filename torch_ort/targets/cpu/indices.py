"""Kernels that check indices or choose by a mask, and those for random numbers."""

import torch

from ...graph import Value
from ...passes.draft import Draft
from ...primitives.indices import CheckedIndex, Choose
from ...primitives.losses import NllLoss, NllLossGradient, Targets
from ...primitives.random import Chance, Uniform
from .kernels import Results, kernel, takes


@takes(CheckedIndex)
def checked_index(graph: Draft, p: CheckedIndex) -> Results:
    return kernel(
        "CheckedIndex", [p.index, graph.g.scalar(p.size, torch.int64)], p.results(), wrap=int(p.wrap)
    )


@takes(Choose)
def choose(graph: Draft, p: Choose) -> Results:
    """This joins an Elementwise node, which keeps the sign of a zero."""
    return graph.g.op("Where", *p.operands, shape=p.shape)


def _target_inputs(targets: Targets) -> list[Value]:
    g = targets.classes.g
    weights = g.numbers([], torch.float32, [0]) if targets.weights is None else targets.weights
    return [targets.classes, g.scalar(targets.ignored, torch.int64), weights]


@takes(NllLoss)
def nll_loss(graph: Draft, p: NllLoss) -> Results:
    return kernel("NllLoss", [*_target_inputs(p.targets), p.x], p.results(), reduction=p.reduction)


@takes(NllLossGradient)
def nll_loss_gradient(graph: Draft, p: NllLossGradient) -> Results:
    return kernel("NllLossBackward", [*_target_inputs(p.targets), p.grad, graph.g.ints(p.shape)], p.results())


@takes(Uniform)
def uniform(graph: Draft, p: Uniform) -> Results:
    return kernel("Uniform", [graph.g.ints(p.shape), p.key], p.results())


@takes(Chance)
def chance(graph: Draft, p: Chance) -> Results:
    return kernel("Chance", [graph.g.ints(p.shape), p.key, p.threshold], p.results())
