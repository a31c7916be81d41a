"""Lowers a sequence of recorded ops into one pure graph."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from ..graph import Sym, Value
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


def _symbols_by_record(g: Graph, recording: Recording) -> Iterator[Callable[[str], Sym]]:
    """For each record in turn, a function that takes its next word."""
    take = symbols_of(g, recording.words)
    if not recording.first_alike:
        yield from itertools.repeat(take)
    taken: list[list[Sym]] = []

    def take_and_keep(kind: str) -> Sym:
        taken[-1].append(take(kind))
        return taken[-1][-1]

    def take_again(first: int) -> Callable[[str], Sym]:
        symbols = iter(taken[first])
        return lambda kind: next(symbols)

    for index, first in enumerate(recording.first_alike):
        taken.append([])
        yield take_and_keep if first == index else take_again(first)


class Trace:
    def __init__(self, recording: Recording, addressable: bool) -> None:
        """`addressable` says whether a graph can read and write a part of a storage where it lies."""
        self.g = g = Graph()
        self.inputs: dict[Value, Input] = {}
        storages = [Storage(g, slot, addressable, self.inputs) for slot in range(len(recording.alive))]
        for record, take in zip(recording.records, _symbols_by_record(g, recording), strict=False):
            g.origins = (record.description.name,)
            call = Call(g, record.description, take)
            views = [take_view(take, d) if d else None for d in record.destinations]
            self._lower(call, views, [storages[slot] for slot in record.slots])
        alive = [storage for storage, flag in zip(storages, recording.alive, strict=True) if flag]
        self.writes = [write for storage in alive for write in self._writes(storage, addressable)]
        self.failed = g.concat([check.failed for check in g.checks], 0) if g.checks else None
        """For each check, whether it failed."""
        g.origins = ()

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
