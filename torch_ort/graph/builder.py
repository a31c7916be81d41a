"""Collects ONNX nodes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from .shapes import broadcast, wrap_dim
from .symbols import Int, Number, Sym, identity, known
from .value import Value

OPSET = 21

_PREDICATES = frozenset({"Less", "LessOrEqual", "Greater", "GreaterOrEqual", "Equal", "IsNaN", "IsInf"})
_BROADCASTING = _PREDICATES | frozenset(
    """Add Sub Mul Div Pow Mod Max Min Sum Where And Or Xor Not BitwiseAnd BitwiseOr BitwiseXor BitwiseNot
    BitShift PRelu Clip Neg Abs Sign Sqrt Reciprocal Exp Log Erf Floor Ceil Round Sin Cos Tan Asin Acos Atan
    Sinh Cosh Tanh Asinh Acosh Atanh Relu LeakyRelu Elu Selu Celu Gelu Sigmoid HardSigmoid HardSwish Softplus
    Softsign Mish Cast Identity""".split()  # noqa: SIM905
)
_SHAPE_PRESERVING = frozenset({"Softmax", "LogSoftmax", "CumSum", "Trilu", "ScatterElements", "ScatterND"})


@dataclass(eq=False)
class Node:
    op: str
    inputs: list[Value | None]
    """None stands for an optional input that is left out."""
    attrs: dict[str, Any]
    domain: str = ""
    outputs: list[Value] = field(default_factory=list)
    has_optional_outputs: bool = False
    """Whether the outputs after the first are left out of a model that uses none of them."""

    @property
    def operands(self) -> list[Value]:
        return [value for value in self.inputs if value is not None]


class Builder:
    """Builds a graph of any opset. Equal nodes are built once, and `nodes_for` leaves out unused ones."""

    symbolic = False
    """Whether the graph runs on the device, which supplies symbols and converts numbers."""

    def __init__(self, opset: int = OPSET, prefix: str = "v") -> None:
        self.opset = opset
        self._prefix = prefix
        self._count = 0
        self._built: dict[object, Any] = {}
        self.nodes: list[Node] = []

    def value(self, dtype: torch.dtype, shape: Sequence[Int] | None, name: str | None = None) -> Value:
        """A value that no node computes yet: an input, or a name from an existing graph."""
        self._count += 1
        return Value(self, name or f"{self._prefix}{self._count}", dtype, shape)

    def numbers(self, numbers: Iterable[Number], dtype: torch.dtype, shape: Sequence[Int]) -> Value:
        """A tensor of numbers from the host: a constant, or an input if any is a symbol."""
        elements = tuple([known(n) for n in numbers])
        shape = tuple(map(int, shape))
        key = (dtype, shape, *map(identity, elements))
        if key not in self._built:
            self._built[key] = self.value(dtype, shape)
            self._built[key].numbers = elements
        return self._built[key]

    def scalar(self, number: Number, dtype: torch.dtype) -> Value:
        return self.numbers([number], dtype, ())

    def ints(self, numbers: Sequence[Int]) -> Value:
        """A vector of int64, as ONNX takes shapes, axes and pads."""
        return self.numbers(numbers, torch.int64, (len(numbers),))

    def op(
        self,
        op: str,
        *inputs: Value | Number | None,
        shape: Sequence[Int] | None = None,
        dtype: torch.dtype | None = None,
        **attrs: Any,
    ) -> Value:
        """Adds a node with one output.

        Numbers among `inputs`, and by default the output, take the dtype of the first value. Elementwise ops,
        Softmax, CumSum, Trilu and the scatters need no `shape`. An attribute may be a torch dtype.
        """
        like = next((x.dtype for x in inputs[op == "Where" :] if isinstance(x, Value)), dtype)
        assert like is not None, f"{op} needs a dtype"
        values = [x if x is None or isinstance(x, Value) else self.scalar(x, like) for x in inputs]
        present = [x for x in values if x is not None]
        if shape is None and all(x.has_shape for x in present):
            if op in _BROADCASTING:
                shape = present[0].shape if len(present) == 1 else broadcast(*[x.shape for x in present])
            elif op in _SHAPE_PRESERVING:
                shape = present[0].shape
        dtype = dtype or (torch.bool if op in _PREDICATES else like)
        return self.node(op, values, [(dtype, shape)], **attrs)[0]

    def node(
        self,
        op: str,
        inputs: Sequence[Value | None],
        outputs: Sequence[tuple[torch.dtype, Sequence[Int] | None]],
        domain: str = "",
        **attrs: Any,
    ) -> list[Value]:
        """Adds a node, given the dtype and shape of each output. Attributes that are None are left out."""
        assert not self.symbolic or all(s is not None for _, s in outputs), f"{op} needs a shape"
        attrs = {name: _plain(a) for name, a in attrs.items() if a is not None}
        key = (op, domain, len(outputs), repr(attrs), *inputs)
        if key not in self._built:
            node = self._built[key] = Node(op, list(inputs), attrs, domain)
            node.outputs = [self.value(dtype, shape) for dtype, shape in outputs]
            for output in node.outputs:
                output.node = node
            self.nodes.append(node)
        return self._built[key].outputs

    def where(
        self, condition: Value, a: Value | Number, b: Value | Number, dtype: torch.dtype | None = None
    ) -> Value:
        """`dtype` is needed only if `a` and `b` are both numbers."""
        return self.op("Where", condition, a, b, dtype=dtype)

    def full(self, shape: Sequence[Int], number: Number, dtype: torch.dtype) -> Value:
        return self.scalar(number, dtype).expand(shape)

    def arange(self, count: Int) -> Value:
        """0 to `count`, as int64."""
        return self.op("Range", 0, count, 1, shape=(count,), dtype=torch.int64)

    def concat(self, values: Sequence[Value], dim: int) -> Value:
        if len(values) == 1:
            return values[0]
        shape = None
        if all(v.has_shape for v in values):
            dim, shape = wrap_dim(dim, values[0].rank), list(values[0].shape)
            shape[dim] = sum(v.shape[dim] for v in values)
        return self.op("Concat", *values, shape=shape, axis=dim)

    def nodes_for(self, outputs: Iterable[Value]) -> list[Node]:
        """The nodes that `outputs` need, in the order of their building."""
        return prune(self.nodes, outputs)


def prune(nodes: Sequence[Node], outputs: Iterable[Value]) -> list[Node]:
    """Those of the ordered `nodes` that `outputs` need."""
    needed: set[Value | None] = set(outputs)
    kept = []
    for node in reversed(nodes):
        if not needed.isdisjoint(node.outputs):
            kept.append(node)
            needed.update(node.inputs)
    return kept[::-1]


def _plain(attribute: Any) -> Any:
    if isinstance(attribute, list | tuple):
        return [_plain(a) for a in attribute]
    return attribute.pin() if isinstance(attribute, Sym) else attribute
