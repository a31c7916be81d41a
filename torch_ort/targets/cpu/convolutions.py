"""Kernels for the gradients of convolutions, and for patches."""

from collections.abc import Sequence

from ...graph import Int, Primitive
from ...passes.draft import Draft
from ...primitives.convolution import (
    Convolution,
    ConvolutionInputGradient,
    ConvolutionWeightGradient,
    FoldPatches,
    UnfoldPatches,
)
from ...primitives.windows import Window
from .kernels import Results, kernel, takes

_MOST_FILTERS = 4


def is_depthwise(filters: Sequence[Int], groups: int) -> bool:
    """Whether each group has one channel, and too few filters for a matrix product to pay."""
    return bool((filters[1] == 1) & (filters[0] <= groups * _MOST_FILTERS))


def _windowed(op: str, p: Primitive, window: Window, **attributes: int) -> Results:
    """These kernels take the shape of their result last."""
    ((dtype, shape),), operands = p.results(), p.operands
    if not dtype.is_floating_point:
        return None
    return kernel(
        op, [*operands, operands[0].g.ints(shape)], [(dtype, shape)], **window.attributes, **attributes
    )


@takes(Convolution)
def convolution(graph: Draft, p: Convolution) -> Results:
    """It stays ONNX's Conv until the passes that know its filters and neighbours have run."""
    return graph.g.approximate(p.expand(graph.g), p.may_approximate) if p.x.is_float else None


@takes(ConvolutionInputGradient)
def input_gradient(graph: Draft, p: ConvolutionInputGradient) -> Results:
    family = "Depthwise" if is_depthwise(p.weight.shape, p.groups) else "Conv"
    return _windowed(f"{family}InputGradient", p, p.window, group=p.groups)


@takes(ConvolutionWeightGradient)
def weight_gradient(graph: Draft, p: ConvolutionWeightGradient) -> Results:
    family = "Depthwise" if is_depthwise(p.results()[0][1], p.groups) else "Conv"
    return _windowed(f"{family}WeightGradient", p, p.window, group=p.groups)


@takes(UnfoldPatches)
def unfold_patches(graph: Draft, p: UnfoldPatches) -> Results:
    return _windowed("UnfoldPatches", p, p.window)


@takes(FoldPatches)
def fold_patches(graph: Draft, p: FoldPatches) -> Results:
    return _windowed("FoldPatches", p, p.window)
