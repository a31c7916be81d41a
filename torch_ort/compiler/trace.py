"""Lowers a sequence of recorded ops into one pure graph."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from ..graph import Value
from ..lower import Graph
from ..lower.call import Call, Description, symbols_of, take_view
from ..lower.storage import Input, Storage
from ..lower.views import View


class Recording(NamedTuple):
    """Recorded ops, as C++ describes them (csrc/dispatch/batch.h)."""

    records: list[tuple[Any, ...]]
    """For each op: its description, the dtype and rank of each destination, and the slot of each tensor."""
    alive: list[bool]
    """For each slot, whether anything can still read its storage."""
    words: list[int]


class Write(NamedTuple):
    """A value that goes to a storage once the graph has run."""

    slot: int
    value: Value
    view: View | None
    """Where the value goes, or None if it is the whole storage."""


def _unaliased(value: Value) -> Value:
    while node := value.made_by("Identity"):
        value = node.operands[0]
    return value


class Trace:
    def __init__(self, recording: Recording, own_kernels: bool, addressable: bool) -> None:
        self.g = g = Graph(own_kernels)
        self.inputs: dict[Value, Input] = {}
        storages = [Storage(g, slot, addressable, self.inputs) for slot in range(len(recording.alive))]
        take = symbols_of(g, recording.words)
        for description, destinations, slots in recording.records:
            call = Call(g, Description(*description), take)
            views = [d and take_view(take, *d) for d in destinations]
            self._lower(call, views, [storages[slot] for slot in slots])
        alive = [storage for storage, flag in zip(storages, recording.alive, strict=True) if flag]
        self.writes = [write for storage in alive for write in self._writes(storage, addressable)]
        for node in g.nodes:
            node.inputs = [None if v is None else _unaliased(v) for v in node.inputs]
        self.failed = g.concat([check.failed for check in g.checks], 0) if g.checks else None
        """For each check, whether it failed."""

    def _lower(self, call: Call, destinations: Sequence[View | None], storages: list[Storage]) -> None:
        operands = [storage.read(view) for storage, view in zip(storages, call.views, strict=False)]
        first = destinations[0] if destinations and call.lowering.elementwise else None
        outs = call.lower(operands, first.dense_order if first else None)
        for index, value in self.g.writes.items():
            view = call.views[index]
            storages[index].write(view, value.cast(view.dtype).expand(view.shape))
        targets = iter(storages[len(operands) :])
        for out, destination in zip(outs, destinations, strict=False):
            if out is not None and destination is not None:
                # Guarding this lets every later size be traced to those of the graph's inputs.
                assert out.value.shape == destination.shape
                next(targets).write(destination, out.value.cast(destination.dtype))

    def _writes(self, storage: Storage, addressable: bool) -> Iterator[Write]:
        if not addressable:
            storage.fold()
        if (whole := storage.whole) is not None:
            yield Write(storage.slot, _unaliased(whole).source("Reshape"), None)
        for view, value in storage.patches:
            yield Write(storage.slot, value, view)

    def outputs(self) -> list[Value]:
        """Gives each write a value of its own that a node computes, as ONNX requires, and returns them."""
        seen: set[Value] = set()
        for position, write in enumerate(self.writes):
            if write.value.node is None or write.value in seen:
                self.writes[position] = write._replace(value=self.g.alias(write.value))
            seen.add(write.value)
        if self.failed in seen:
            self.failed = self.g.alias(self.failed)
        return [write.value for write in self.writes] + ([] if self.failed is None else [self.failed])

    def weights(self) -> set[Value]:
        """The inputs behind the values that lowerings would like as constants."""
        found, pending = set(), list(self.g.weights)
        while pending:
            value = pending.pop()
            if value in self.inputs:
                found.add(value)
            elif value.node is not None and value.node.op in ("Transpose", "Reshape", "Cast", "Identity"):
                pending.append(value.node.operands[0])
        return found
