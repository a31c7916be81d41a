"""ORT's CUDA provider."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType

import torch

from ..graph import Node
from ..passes.draft import Draft, Pass
from .gpu import Gpu


class Cuda(Gpu):
    providers = ("CUDA", "Cuda")
    # Unless told so, it rounds the factors of float32 products to 11 bits.
    options = MappingProxyType({"use_tf32": "0"})

    def options_for(self, graph: Draft, nodes: Sequence[Node]) -> Mapping[str, str]:
        """The provider has one switch for a session, where PyTorch has one for products and one for cuDNN."""
        has_filters = any(node.op in ("Conv", "ConvTranspose") for node in nodes)
        allowed = graph.allows_tf32_products and (graph.allows_tf32_convolutions or not has_filters)
        return {"use_tf32": "1"} if allowed else {}

    def passes(self) -> list[Pass]:
        return [split_wide_extremes, *super().passes()]


def split_wide_extremes(graph: Draft) -> None:
    """It finds the largest int64 as a double. That is exact for the high half, and then for the low."""
    for node in graph.each("ReduceMax", "ReduceMin"):
        x, axes = node.operands
        if x.dtype == torch.int64:
            dims = [int(axis) for axis in axes.numbers or ()]
            high = x / 2**32
            best = high.reduce(node.op, dims, keepdim=True)
            beaten = -(2**32) if node.op == "ReduceMax" else 2**32
            low = graph.g.where(high.eq(best), x - high * 2**32, beaten).reduce(node.op, dims, keepdim=True)
            graph.replace_node(node, (best * 2**32 + low).reshape(node.outputs[0].shape))
