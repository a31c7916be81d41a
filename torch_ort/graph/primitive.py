"""Nodes that keep the meaning of a whole op until a target takes them, or they expand into standard ONNX."""

from __future__ import annotations

import abc
import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeAlias, dataclass_transform

import torch

from .symbols import Int, Sym, identity
from .value import Value

if TYPE_CHECKING:
    from .builder import Builder

Type: TypeAlias = tuple[torch.dtype, Sequence[Int]]
"""The dtype and shape of a value."""

HALVES = (torch.float16, torch.bfloat16)


def widened(dtype: torch.dtype) -> torch.dtype:
    """The dtype that arithmetic on `dtype` is done in."""
    return torch.float32 if dtype in HALVES else dtype


@dataclass_transform(eq_default=False)
class Primitive(abc.ABC):
    """A subclass lists its operands and attributes as fields, as a dataclass does, and says what it computes.

    `Sum(x, axes).output` adds the node. On 16-bit floats a primitive computes in float32 and rounds once.
    """

    only_moves: ClassVar[bool] = False
    """Whether it computes nothing from its floats, and so takes them in any dtype as they are."""

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(cls, eq=False, repr=False)

    @abc.abstractmethod
    def results(self) -> Sequence[Type]:
        """Their types. Finding them must add no guard."""

    @abc.abstractmethod
    def expand(self, g: Builder) -> Value | Sequence[Value]:
        """The same results from standard ONNX and simpler primitives."""

    def transposed(self, order: Sequence[int]) -> Self | None:
        """The primitive whose result is this one's with its dims in `order`, if there is one."""
        return None

    @property
    def operands(self) -> list[Value]:
        return list(_values_in(vars(self).values()))

    @property
    def outputs(self) -> list[Value]:
        """Adds the node to the graph of its operands, and gives its results."""
        return self.operands[0].g.primitive(self)

    @property
    def output(self) -> Value:
        return self.outputs[0]

    def with_operands(self, operands: Iterable[Value | None]) -> Self:
        rest = iter(operands)
        fields = _map_leaves(list(vars(self).values()), lambda x: next(rest) if isinstance(x, Value) else x)
        return type(self)(*fields)

    def identity(self) -> object:
        """Equal for primitives that compute the same, whatever their symbols are."""
        return type(self), _key(list(vars(self).values()))


def _values_in(fields: Iterable[Any]) -> Iterator[Value]:
    for field in fields:
        if isinstance(field, Value):
            yield field
        elif isinstance(field, list | tuple):
            yield from _values_in(field)


def _map_leaves(field: Any, function: Callable[[Any], Any]) -> Any:
    if not isinstance(field, list | tuple):
        return function(field)
    items = [_map_leaves(item, function) for item in field]
    return field._make(items) if hasattr(field, "_make") else items


def _key(field: Any) -> object:
    if isinstance(field, list | tuple):
        return tuple(map(_key, field))
    return identity(field) if isinstance(field, Sym | int | float) else field
