"""Building and editing ONNX graphs whose sizes and scalars are symbols."""

from .builder import Builder, Node
from .edit import EditableGraph
from .primitive import HALVES, Primitive, Type, widened
from .symbols import Int, Number, Sym, hint, holds, select, smax, smin
from .value import Value

__all__ = [
    "HALVES",
    "Builder",
    "EditableGraph",
    "Int",
    "Node",
    "Number",
    "Primitive",
    "Sym",
    "Type",
    "Value",
    "hint",
    "holds",
    "select",
    "smax",
    "smin",
    "widened",
]
