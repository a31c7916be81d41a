"""Building ONNX graphs whose sizes and scalars are symbols."""

from .builder import Builder, Node
from .symbols import Int, Number, Sym, hint, holds, select, smax, smin
from .value import Value

__all__ = ["Builder", "Int", "Node", "Number", "Sym", "Value", "hint", "holds", "select", "smax", "smin"]
