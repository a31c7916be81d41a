"""The contents of one storage while a sequence of ops is lowered."""

from __future__ import annotations

from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import torch

from ..graph import Builder, Int, Value, hint, holds, select
from ..graph.shapes import Shape, same, volume
from ..primitives.strided import Strided, WriteStrided
from . import views
from .views import View

# Each read is tested against each patch, so their number is bounded.
_MOST_PATCHES_TO_SEARCH = 64


class Input(NamedTuple):
    """Elements of a storage as they are before the graph runs."""

    slot: int
    offset: Int


class Patch(NamedTuple):
    view: View
    value: Value


def _differs(a: Value, b: Value) -> Value:
    """NaN equals NaN here, and -0 is not 0."""
    if not a.is_float:
        return a.ne(b)
    a, b = a.cast(torch.float64), b.cast(torch.float64)
    return (a.ne(b) | (1 / a).ne(1 / b)) & ~(a.isnan() & b.isnan())


class Storage:
    """A whole value, or the storage's own memory, under the partial writes made since."""

    def __init__(self, g: Builder, slot: int, addressable: bool, inputs: dict[Value, Input]) -> None:
        self.g, self.slot, self._addressable, self._inputs = g, slot, addressable, inputs
        self.whole: Value | None = None
        self.patches: list[Patch] = []
        self._spans: list[Value] = []

    def read(self, view: View) -> Value:
        for patch in reversed(self.patches):
            if view.same_as(patch.view):
                return patch.value
            if len(self.patches) > _MOST_PATCHES_TO_SEARCH or not view.apart_from(patch.view):
                self.fold()
                break
        return views.read(self.g, view, lambda offset, shape: self._span(view, offset, shape))

    def write(self, view: View, value: Value) -> None:
        if view.numel == 0:
            return
        if view.numel == view.capacity and (order := view.dense_order) is not None:
            self.whole, self.patches = value.permute(order), []
            return
        if view.dense_order is None and not (number := value.source("Expand")).rank:
            # An expanded tensor may be filled, and each element of its memory is then written once.
            shape = tuple(select(s == 0, 1, n) for n, s in zip(view.shape, view.strides, strict=True))
            view, value = replace(view, shape=shape), number.expand(shape)
        if view.dense_order is None and view.may_overlap_itself():
            self._write_changes(view, value)
            return
        if self.patches and view.same_as(self.patches[-1].view):
            self.patches.pop()
        self.patches.append(Patch(view, value))

    def _write_changes(self, view: View, value: Value) -> None:
        """Elements that an op left alone must not undo what it wrote to others in the same memory."""
        g = self.g
        self.fold()
        # What is unchanged goes to a spare element at the end.
        positions = Strided(view.offset, view.shape, view.strides).positions(g)
        places = g.where(_differs(value, self.read(view)), positions, view.capacity)
        flat = g.concat([self._span(view, 0, (view.capacity,)), g.full([1], 0, view.dtype)], 0)
        flat = g.op("ScatterElements", flat, places.flatten(), value.flatten())
        self.whole = flat.narrow(0, 0, view.capacity)

    def fold(self) -> None:
        """Makes the patches part of the whole value."""
        patches, self.patches = self.patches, []
        if not patches:
            return
        view = patches[0].view
        ordered = sorted(patches, key=lambda patch: hint(patch.view.offset))
        if all(p.view.dense_order is not None for p in ordered) and all(
            holds(a.view.end <= b.view.offset) for a, b in pairwise(ordered)
        ):
            self.whole = self._join(ordered)
            return
        orders, places = zip(*(patch.view.in_memory_order() for patch in patches), strict=True)
        values = [patch.value.permute(order) for patch, order in zip(patches, orders, strict=True)]
        self.whole = WriteStrided(self._span(view, 0, (view.capacity,)), places, values).output

    def _join(self, patches: list[Patch]) -> Value:
        """The storage under consecutive patches that lie apart, in order."""
        parts = []
        position: Int = 0
        for view, value in patches:
            if view.offset != position:
                parts.append(self._span(view, position, (view.offset - position,)))
            parts.append(value.permute(view.dense_order or []).flatten())
            position = view.offset + view.numel
        if position != view.capacity:
            parts.append(self._span(view, position, (view.capacity - position,)))
        return self.g.concat(parts, 0)

    def _span(self, view: View, offset: Int, shape: Shape) -> Value:
        whole = self.whole
        if whole is None and self._addressable:
            return self._input(view, offset, shape)
        if volume(shape) == view.capacity:
            return self._input(view, 0, shape) if whole is None else whole.reshape(shape)
        flat = self._input(view, 0, (view.capacity,)) if whole is None else whole.flatten()
        bounds = self.g.ints([offset]), self.g.ints([offset + volume(shape)])
        return self.g.op("Slice", flat, *bounds, shape=[volume(shape)]).reshape(shape)

    def _input(self, view: View, offset: Int, shape: Shape) -> Value:
        for value in self._spans[-8:]:
            if value.dtype == view.dtype and same(
                (self._inputs[value].offset, *value.shape), (offset, *shape)
            ):
                return value
        self._spans.append(value := self.g.value(view.dtype, shape))
        self._inputs[value] = Input(self.slot, offset)
        return value
