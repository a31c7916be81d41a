"""Kernels that check indices, write at them or choose by a mask, and those for random numbers."""

import torch

from ...graph import Value
from ...graph.shapes import volume
from ...passes.draft import Draft
from ...primitives.indices import CheckedIndex, Choose, ScatterSlices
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


@takes(ScatterSlices)
def scatter_slices(graph: Draft, p: ScatterSlices) -> Results:
    if not p.x.is_float:
        return None
    outer, size, inner = volume(p.x.shape[: p.dim]), p.x.shape[p.dim], volume(p.x.shape[p.dim + 1 :])
    source, index = p.source.reshape([outer, p.source.shape[p.dim], inner]), p.index.reshape([p.index.numel])
    inputs = [source, index, graph.g.scalar(size, torch.int64)]
    if not _is_zeros(p.x):
        inputs.append(p.x.reshape([outer, size, inner]))
    (tables,) = kernel(
        "ScatterRows", inputs, [(p.x.dtype, (outer, size, inner))], accumulate=int(p.accumulate)
    )
    return tables.reshape(p.x.shape)


def _is_zeros(x: Value) -> bool:
    numbers = x.source("Reshape").source("Expand").numbers
    return numbers is not None and all(isinstance(n, int) and n == 0 for n in numbers)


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
