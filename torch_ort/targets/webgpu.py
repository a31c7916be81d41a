"""ORT's WebGPU plugin."""

import torch

from ..passes.draft import Draft, Pass
from ..passes.nans import keeping_nan
from ..passes.numbers import share_scalars
from ..primitives.sums import any_of
from .generic import Target


class WebGpu(Target):
    providers = ("WebGpu",)
    shares_allocators = False  # With them, 0.5.0 computes wrong numbers in graphs of several nodes.

    def passes(self) -> list[Pass]:
        guards = [keeping_nan("Relu", "Clip", "Max", "Min"), spoil_rows]
        return [*guards, share_scalars, *super().passes()]


def spoil_rows(graph: Draft) -> None:
    """Its Softmax gives zeros for a row that has NaN, or no finite maximum."""
    for node in graph.each("Softmax"):
        x, axes = node.operands[0], [node.attrs["axis"]]
        is_spoilt = any_of((x - x.reduce("ReduceMax", axes, keepdim=True)).isnan(), axes, keepdim=True)
        (y,) = graph.g.variant(node, node.inputs, node.outputs)
        graph.replace_node(node, graph.g.where(is_spoilt, torch.nan, y))
