"""Where the elements of a value lie in the one that it is cut from, to tell that two are views of one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from ..graph import Int, Node, Value, holds
from ..graph.shapes import same, volume
from ..passes.draft import Draft


class Place(NamedTuple):
    base: Value | int
    """A value, or the slot of a storage as it is before the graph runs."""
    offset: Int
    strides: Sequence[Int]

    def is_at(self, other: Place, shape: Sequence[Int]) -> bool:
        """Whether both hold the same elements in `shape`, as the condition of a shortcut."""
        strides = zip(shape, self.strides, other.strides, strict=True)
        is_alike = (holds((size == 1) | (a == b)) for size, a, b in strides)
        return self.base == other.base and all(is_alike) and holds(self.offset == other.offset)


def _dense(base: Value | int, offset: Int, shape: Sequence[Int]) -> Place:
    return Place(base, offset, [volume(shape[dim + 1 :]) for dim in range(len(shape))])


def hold_the_same(graph: Draft, a: Value, b: Value) -> bool:
    """Each op reads a view through nodes of its own, so one tensor may be two values."""
    if a is b:
        return True
    return (
        a.dtype == b.dtype
        and same(a.shape, b.shape)
        and place_of(graph, a).is_at(place_of(graph, b), a.shape)
    )


def place_of(graph: Draft, value: Value) -> Place:
    if value in graph.inputs:
        return _dense(*graph.inputs[value], value.shape)
    node = value.node
    if node is None or node.op not in ("Transpose", "Reshape", "Slice"):
        return _dense(value, 0, value.shape)
    source = node.operands[0]
    place = place_of(graph, source)
    if node.op == "Transpose":
        return place._replace(strides=[place.strides[dim] for dim in node.attrs["perm"]])
    if node.op == "Slice":
        return _sliced(place, node) or _dense(value, 0, value.shape)
    if place.is_at(_dense(place.base, place.offset, source.shape), source.shape):
        return _dense(place.base, place.offset, value.shape)
    return _with_other_ones(place, source.shape, value.shape) or _dense(source, 0, value.shape)


def _sliced(place: Place, node: Node) -> Place | None:
    """For a Slice that has only starts and stops, as the read of a view does."""
    starts: Any = node.operands[1].numbers
    if len(node.operands) != 3 or starts is None:
        return None
    if not all(
        holds((start >= 0) & (start <= size))
        for start, size in zip(starts, node.operands[0].shape, strict=False)
    ):
        return None
    return place._replace(
        offset=place.offset + sum(a * b for a, b in zip(starts, place.strides, strict=False))
    )


def _with_other_ones(place: Place, old: Sequence[Int], new: Sequence[Int]) -> Place | None:
    """For a Reshape that only adds and drops dims of size 1."""
    kept = [(size, stride) for size, stride in zip(old, place.strides, strict=True) if not holds(size == 1)]
    strides: list[Int] = []
    for size in new:
        if kept and holds(size == kept[0][0]):
            strides.append(kept.pop(0)[1])
        elif holds(size == 1):
            strides.append(0)
        else:
            return None
    return place._replace(strides=strides)
