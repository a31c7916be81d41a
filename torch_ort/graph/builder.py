"""Collects ONNX nodes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from .primitive import Primitive
from .shapes import Shape, broadcast, wrap_dim
from .symbols import Int, Number, Sym, hint, identity, known
from .value import Value

OPSET = 21
PRIMITIVE = "primitive"
"""The domain of a node that holds one. No model has it."""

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
    primitive: Primitive | None = None
    """What it computes, if it is no ONNX node yet."""
    key: object = None
    """What its builder finds it by."""
    origins: tuple[str, ...] = ()
    """The ops of PyTorch whose work it does, by which the profiler names it."""

    @property
    def operands(self) -> list[Value]:
        return [value for value in self.inputs if value is not None]

    def set_inputs(self, inputs: list[Value | None]) -> None:
        self.inputs = inputs
        if self.primitive is not None:
            self.primitive = self.primitive.with_operands(inputs)


def is_elementwise(op: str) -> bool:
    return op in _BROADCASTING


def implied_shape(op: str, shapes: Iterable[Sequence[Int]]) -> Shape | None:
    """The shape of an ONNX op's result, if it follows from those of its operands alone."""
    if op not in _BROADCASTING and op not in _SHAPE_PRESERVING:
        return None
    first, *others = shapes
    return broadcast(first, *others) if others and op in _BROADCASTING else tuple(first)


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
        self.origins: tuple[str, ...] = ()
        """Those of the nodes that are built now."""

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
            shape = implied_shape(op, [x.shape for x in present])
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
        if op == "Transpose" and "perm" not in attrs and inputs[0] is not None and inputs[0].has_shape:
            attrs["perm"] = list(range(inputs[0].rank))[::-1]  # Its default, which passes need spelt out.
        key = (op, domain, len(outputs), repr(attrs), *inputs)
        if key not in self._built:
            self._built[key] = self.add(Node(op, list(inputs), attrs, domain, key=key), outputs)
        return self._built[key]

    def primitive(self, primitive: Primitive) -> list[Value]:
        if (key := primitive.identity()) not in self._built:
            node = Node(
                type(primitive).__name__, [*primitive.operands], {}, PRIMITIVE, primitive=primitive, key=key
            )
            self._built[key] = self.add(node, primitive.results())
        return self._built[key]

    def add(self, node: Node, outputs: Sequence[tuple[torch.dtype, Sequence[Int] | None]]) -> list[Value]:
        """Gives `node` new outputs, even if an equal node has been built."""
        node.outputs = [self.value(dtype, shape) for dtype, shape in outputs]
        for output in node.outputs:
            output.node = node
        node.origins = node.origins or self.origins
        self.nodes.append(node)
        return node.outputs

    def variant(
        self, node: Node, inputs: Sequence[Value | None], like: Sequence[Value], **attrs: Any
    ) -> list[Value]:
        """Adds `node` with other inputs and further attributes. Its outputs have the types of `like`."""
        changed = replace(node, inputs=list(inputs), attrs=node.attrs | attrs, key=None)
        return self.add(changed, [(value.dtype, value.shape) for value in like])

    def forget(self, node: Node) -> None:
        """Makes sure that an edited node is not given out again for the inputs that it was built with."""
        self._built.pop(node.key, None)
        node.key = None

    def alias(self, value: Value) -> Value:
        """A new name for `value`."""
        shape = value.shape if value.has_shape else None
        return self.add(Node("Identity", [value], {}), [(value.dtype, shape)])[0]

    def rebuilt(self, node: Node, inputs: Sequence[Value | None], dtype: torch.dtype) -> list[Value]:
        """The results of a node like `node` on `inputs` of the same shapes. An ONNX node's have `dtype`."""
        if node.primitive is not None:
            return node.primitive.with_operands(inputs).outputs
        return self.node(node.op, inputs, [(dtype, v.shape) for v in node.outputs], node.domain, **node.attrs)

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


def example_of(node: Node) -> Node:
    """A node like `node` in a graph of its own, with the sizes and numbers that this has now."""
    g = Builder()

    def example(value: Value) -> Value:
        shape = list(map(hint, value.shape))
        if value.numbers is None:
            return g.value(value.dtype, shape)
        return g.numbers(map(hint, value.numbers), value.dtype, shape)

    copy = Node(node.op, [None if v is None else example(v) for v in node.inputs], node.attrs, node.domain)
    g.add(copy, [(value.dtype, list(map(hint, value.shape))) for value in node.outputs])
    return copy


def prune(nodes: Sequence[Node], outputs: Iterable[Value]) -> list[Node]:
    """Those of the ordered `nodes` that `outputs` need."""
    needed: set[Value | None] = set(outputs)
    kept = []
    for node in reversed(nodes):
        if not needed.isdisjoint(node.outputs):
            kept.append(node)
            needed.update(node.inputs)
    return kept[::-1]


def sources(nodes: Iterable[Node]) -> list[Value]:
    """The values that the ordered `nodes` read and do not compute: inputs and constants."""
    found: dict[Value, None] = {}
    computed: set[Value] = set()
    for node in nodes:
        found.update((v, None) for v in node.operands if v not in computed)
        computed.update(node.outputs)
    return list(found)


def _plain(attribute: Any) -> Any:
    if isinstance(attribute, list | tuple):
        return [_plain(a) for a in attribute]
    return attribute.fix() if isinstance(attribute, Sym) else attribute
