"""Qualcomm's NPUs, which compute floats in 16 bits, and saturate where others give infinity or NaN."""

from collections.abc import Container, Mapping
from pathlib import Path

import torch

from .. import _C
from ..graph import Node
from ..passes.draft import Draft, Pass
from ..passes.sizes import fix_scalars
from ..passes.split import HEAVY
from ..primitives.indices import CheckedIndex
from ..primitives.losses import NllLoss, NllLossGradient
from ..primitives.norms import LayerNorm, LayerNormGradients, RmsNorm
from ..primitives.pooling import MaxPool, MaxPoolGradient
from ..primitives.random import Chance, Uniform
from ..primitives.softmax import SafeSoftmax
from ..primitives.sums import Sum
from .generic import Target

# What may follow a product there, as it stays in the product's range. Masks, norms and optimizers do not.
_FOLLOWERS = ("Add", "Max", "Min", "Concat", "Reshape", "Transpose", "AveragePool")
_MOST_DIMS = 4


class Qnn(Target):
    providers = ("QNN",)
    may_fail_to_compile = True
    left_to_our_kernels = (
        *(CheckedIndex, NllLoss, NllLossGradient, Chance, Uniform, MaxPool, MaxPoolGradient),
        *(LayerNorm, LayerNormGradients, RmsNorm, SafeSoftmax, Sum),
    )

    @classmethod
    def default_options(cls, library: str, given: Mapping[str, str]) -> Mapping[str, str]:
        backend = Path(library).with_name("libQnnHtp.so") if library else None
        return {"backend_path": str(backend)} if backend and "backend_type" not in given else {}

    def trusts(self, provider: _C.Provider, dtype: torch.dtype) -> bool:
        return dtype == torch.float32

    def needs_fixed_sizes(self, provider: _C.Provider) -> bool:
        return True

    def objection(self, graph: Draft, node: Node, on_provider: Container[Node | None]) -> str:
        if reason := super().objection(graph, node, on_provider):
            return reason
        if node.op in HEAVY or node.outputs[0] in graph.constants:
            return ""
        data = [v for v in node.operands if v not in graph.constants and v.numbers is None]
        follows = node.op in _FOLLOWERS and all(v.node in on_provider for v in data) and bool(data)
        if follows and all(0 < v.rank <= _MOST_DIMS and not v.is_empty for v in (*data, *node.outputs)):
            return ""
        return "it is given only products, convolutions and what directly follows them"

    def passes(self) -> list[Pass]:
        return [clip_by_extremes, fix_scalars, *super().passes()]


def clip_by_extremes(graph: Draft) -> None:
    """Where the backend has NaN at all, Max and Min keep that of their first operand. Relu loses it."""
    g = graph.g
    for node in graph.each("Relu", "Clip"):
        x, *bounds = node.operands
        if x.is_float and node.op == "Relu":
            graph.replace_node(node, g.op("Max", x, 0))
        elif x.is_float and len(bounds) == 2:
            graph.replace_node(node, g.op("Min", g.op("Max", x, bounds[0]), bounds[1]))
