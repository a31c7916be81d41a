"""Lowers a sequence of recorded ops into one pure graph."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..graph import Value
from .call import Call, symbols_of, take_view
from .context import Graph
from .records import Recording
from .storage import Input, Storage
from .views import View


class Write(NamedTuple):
    """A value that goes to a storage once the graph has run."""

    slot: int
    value: Value
    view: View | None
    """Where the value goes, or None if it is the whole storage."""


class Trace:
    def __init__(self, recording: Recording, addressable: bool) -> None:
        """`addressable` says whether a graph can read and write a part of a storage where it lies."""
        self.g = g = Graph()
        self.inputs: dict[Value, Input] = {}
        storages = [Storage(g, slot, addressable, self.inputs) for slot in range(len(recording.alive))]
        take = symbols_of(g, recording.words)
        for record in recording.records:
            call = Call(g, record.description, take)
            views = [take_view(take, d) if d else None for d in record.destinations]
            self._lower(call, views, [storages[slot] for slot in record.slots])
        alive = [storage for storage, flag in zip(storages, recording.alive, strict=True) if flag]
        self.writes = [write for storage in alive for write in self._writes(storage, addressable)]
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
            yield Write(storage.slot, whole, None)
        for view, value in storage.patches:
            yield Write(storage.slot, value, view)

    def outputs(self) -> list[Value]:
        """The value of each write, then `failed` if there is one."""
        return [write.value for write in self.writes] + ([] if self.failed is None else [self.failed])

    def whole_writes(self) -> dict[int, int]:
        """By its position, the slot of each write that is a whole storage."""
        return {position: write.slot for position, write in enumerate(self.writes) if write.view is None}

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
