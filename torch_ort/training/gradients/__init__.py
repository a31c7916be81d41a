"""Reverse-mode differentiation of ONNX graphs, into standard ONNX at the graph's own opset."""

from . import (  # noqa: F401 (importing a family registers its rules)
    activations,
    arithmetic,
    convolution,
    indexing,
    layout,
    machine_learning,
    matrix,
    normalization,
    pooling,
    reductions,
)
from .backward import differentiate

__all__ = ["differentiate"]
