"""From recorded PyTorch ops to ONNX graphs. This is all that the definition of an op needs to import."""

from ..graph import Int, Number, Value, hint, holds, select, smax, smin
from ..graph.shapes import Shape, broadcast, same, wrap_dim
from .context import Graph, Out, Unsupported, require
from .registry import composite, decompose, lowering, on_sparse

__all__ = [
    "Graph",
    "Int",
    "Number",
    "Out",
    "Shape",
    "Unsupported",
    "Value",
    "broadcast",
    "composite",
    "decompose",
    "hint",
    "holds",
    "lowering",
    "on_sparse",
    "require",
    "same",
    "select",
    "smax",
    "smin",
    "wrap_dim",
]
