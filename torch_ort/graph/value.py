"""A tensor in an ONNX graph, with PyTorch's operators and the ways to rearrange it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import torch

from .shapes import Shape, broadcast, same, volume, wrap_dim
from .symbols import Int, Number, Sym, hint, known

if TYPE_CHECKING:
    from .builder import Builder, Node

_Kind = TypeVar("_Kind")


def _operator(op: str, swap: bool = False) -> Callable[[Value, Value | Number], Value]:
    return (lambda a, b: a.g.op(op, b, a)) if swap else (lambda a, b: a.g.op(op, a, b))


def _logical(op: str) -> Callable[[Value, Value | Number], Value]:
    return lambda a, b: a.g.op(op if a.dtype == torch.bool else "Bitwise" + op, a, b)


class Value:
    """Operators need operands of one dtype; a number takes its partner's. `/` on integers truncates."""

    def __init__(self, g: Builder, name: str, dtype: torch.dtype, shape: Sequence[Int] | None) -> None:
        self.g, self.name, self.dtype = g, name, dtype
        self._shape = None if shape is None else tuple(shape)
        self.node: Node | None = None
        """The node that computes it; none for an input or a constant."""
        self.numbers: tuple[Number, ...] | None = None
        """Its elements, if the host knows them before the graph runs."""

    def __repr__(self) -> str:
        return f"Value({self.name}, {self.dtype}, {self._shape})"

    def __bool__(self) -> bool:
        raise TypeError("a Value has no truth value while its graph is built: use g.where or g.check")

    @property
    def has_shape(self) -> bool:
        """Always true in a lowering; values of a user's own model may have none."""
        return self._shape is not None

    @property
    def shape(self) -> Shape:
        assert self._shape is not None, f"{self.name} has no known shape"
        return tuple([n.known() if type(n) is Sym else n for n in self._shape])

    @property
    def rank(self) -> int:
        assert self._shape is not None, f"{self.name} has no known shape"
        return len(self._shape)

    @property
    def numel(self) -> Int:
        return volume(self.shape)

    @property
    def is_empty(self) -> bool:
        return bool(self.numel == 0)

    @property
    def is_float(self) -> bool:
        return self.dtype.is_floating_point

    @property
    def is_constant(self) -> bool:
        """Whether its elements are the same in every run."""
        return self.numbers is not None and not any(isinstance(known(n), Sym) for n in self.numbers)

    @property
    def number(self) -> Number | None:
        """Its one element, if it has no dims, the host knows it, and 16 bits do not round it."""
        return None if self.numbers is None or self.rank or self.dtype.itemsize == 2 else self.numbers[0]

    def fix(self) -> None:
        """Replaces its symbols by their present values."""
        self._shape = tuple(map(hint, self.shape))
        self.numbers = self.numbers and tuple(map(hint, self.numbers))

    def made_by(self, op: str) -> Node | None:
        """The node that computes this value, if it is an `op`."""
        return self.node if self.node is not None and self.node.op == op else None

    def primitive(self, kind: type[_Kind]) -> _Kind | None:
        """The primitive that computes this value, if it is of that `kind`."""
        return self.node.primitive if self.node and isinstance(self.node.primitive, kind) else None

    def source(self, op: str) -> Value:
        """The first operand of the `op` that computes this value; failing that, the value itself."""
        node = self.made_by(op)
        return node.operands[0] if node else self

    __add__, __radd__ = _operator("Add"), _operator("Add", swap=True)
    __sub__, __rsub__ = _operator("Sub"), _operator("Sub", swap=True)
    __mul__, __rmul__ = _operator("Mul"), _operator("Mul", swap=True)
    __truediv__, __rtruediv__ = _operator("Div"), _operator("Div", swap=True)
    __pow__ = _operator("Pow")
    __lt__, __le__ = _operator("Less"), _operator("LessOrEqual")
    __gt__, __ge__ = _operator("Greater"), _operator("GreaterOrEqual")
    __and__, __or__, __xor__ = _logical("And"), _logical("Or"), _logical("Xor")
    eq = _operator("Equal")

    def ne(self, other: Value | Number) -> Value:
        return ~self.eq(other)

    def __neg__(self) -> Value:
        return self.g.op("Neg", self)

    def __abs__(self) -> Value:
        return self.g.op("Abs", self)

    def __invert__(self) -> Value:
        return self.g.op("Not" if self.dtype == torch.bool else "BitwiseNot", self)

    def __matmul__(self, other: Value) -> Value:
        """MatMul of operands with two or more dims."""
        shape = None
        if self.has_shape and other.has_shape:
            shape = (*broadcast(self.shape[:-2], other.shape[:-2]), self.shape[-2], other.shape[-1])
        return self.g.op("MatMul", self, other, shape=shape)

    def exp(self) -> Value:
        return self.g.op("Exp", self)

    def log(self) -> Value:
        return self.g.op("Log", self)

    def sqrt(self) -> Value:
        return self.g.op("Sqrt", self)

    def isnan(self) -> Value:
        return self.g.op("IsNaN", self) if self.is_float else self.g.full(self.shape, False, torch.bool)

    def cast(self, dtype: torch.dtype | None) -> Value:
        if dtype is None or dtype == self.dtype:
            return self
        # The host converts its own numbers, unless that would skip a rounding to this value's dtype.
        exact = self.dtype == torch.float64 or (
            self.dtype == torch.int64 and not any(isinstance(hint(n), float) for n in self.numbers or ())
        )
        if self.numbers is not None and self.g.symbolic and exact:
            return self.g.numbers(self.numbers, dtype, self.shape)
        return self.g.op("Cast", self, dtype=dtype, to=dtype)

    def reshape(self, shape: Sequence[Int]) -> Value:
        """Takes whole sizes, with no -1."""
        source = self
        while source.node is not None and source.node.op in ("Reshape", "Unsqueeze", "Squeeze"):
            if source.has_shape and same(source.shape, shape):
                return source
            source = source.node.operands[0]
        if source.has_shape and same(source.shape, shape):
            return source
        if source.numbers is not None and all(isinstance(known(n), int) for n in shape):
            return self.g.numbers(source.numbers, source.dtype, shape)
        zero: dict[str, Any] = {"allowzero": 1} if self.g.opset >= 14 else {}
        return self.g.op("Reshape", source, self.g.ints(shape), shape=shape, **zero)

    def flatten(self, start: int = 0, end: int = -1) -> Value:
        start, end, shape = wrap_dim(start, self.rank), wrap_dim(end, self.rank) + 1, self.shape
        return self.reshape((*shape[:start], volume(shape[start:end]), *shape[end:]))

    def unsqueeze(self, *dims: int) -> Value:
        """`dims` are positions in the result."""
        shape = list(self.shape)
        for dim in sorted(wrap_dim(d, self.rank + len(dims)) for d in dims):
            shape.insert(dim, 1)
        return self.reshape(shape)

    def squeeze(self, *dims: int) -> Value:
        """Drops `dims`, which must have size 1."""
        dropped = {wrap_dim(d, self.rank) for d in dims}
        return self.reshape([n for d, n in enumerate(self.shape) if d not in dropped])

    def permute(self, order: Sequence[int]) -> Value:
        source, perm = self, [wrap_dim(d, len(order)) for d in order]
        if node := self.made_by("Transpose"):
            source, perm = node.operands[0], [node.attrs["perm"][d] for d in perm]
        if perm == sorted(perm):
            return source
        shape = [source.shape[d] for d in perm] if source.has_shape else None
        return self.g.op("Transpose", source, shape=shape, perm=perm)

    def transpose(self, a: int = -2, b: int = -1) -> Value:
        order = list(range(self.rank))
        order[a], order[b] = order[b], order[a]
        return self.permute(order)

    def movedim(self, source: int, destination: int) -> Value:
        order = list(range(self.rank))
        order.insert(wrap_dim(destination, self.rank), order.pop(source))
        return self.permute(order)

    def expand(self, shape: Sequence[Int]) -> Value:
        if same(self.shape, shape):
            return self
        return self.g.op("Expand", self.source("Expand"), self.g.ints(shape), shape=shape)

    def slice(self, dim: int, start: Int, stop: Int, step: Int = 1) -> Value:
        """Elements `start` to `stop` along `dim`, where 0 <= start <= stop <= size and step > 0."""
        dim, shape, ints = wrap_dim(dim, self.rank), list(self.shape), self.g.ints
        shape[dim] = (stop - start + (step - 1)) // step
        if same(shape, self.shape):
            return self
        return self.g.op("Slice", self, ints([start]), ints([stop]), ints([dim]), ints([step]), shape=shape)

    def narrow(self, dim: int, start: Int, length: Int) -> Value:
        return self.slice(dim, start, start + length)

    def select(self, dim: int, index: Int) -> Value:
        return self.narrow(dim, index, 1).squeeze(dim)

    def gather(self, dim: int, index: Value) -> Value:
        """ONNX Gather: `dim` is replaced by the dims of `index`, whose elements must be in range."""
        dim = wrap_dim(dim, self.rank)
        shape = (*self.shape[:dim], *index.shape, *self.shape[dim + 1 :])
        return self.g.op("Gather", self, index, shape=shape, axis=dim)

    def pick(self, dim: int, index: Value) -> Value:
        """`torch.gather`, for indices that are in range."""
        return self.g.op("GatherElements", self, index, shape=index.shape, axis=dim)

    def reduce(self, op: str, dims: Sequence[int] | None = None, keepdim: bool = False) -> Value:
        """A bare ONNX Reduce op over `dims`: all of them if None, none if empty."""
        axes = sorted({wrap_dim(d, self.rank) for d in (range(self.rank) if dims is None else dims)})
        if not axes or not self.rank:
            return self
        shape = [1 if d in axes else n for d, n in enumerate(self.shape) if keepdim or d not in axes]
        if self.g.opset < (13 if op == "ReduceSum" else 18):
            return self.g.op(op, self, shape=shape, axes=axes, keepdims=int(keepdim))
        return self.g.op(op, self, self.g.ints(axes), shape=shape, keepdims=int(keepdim))
