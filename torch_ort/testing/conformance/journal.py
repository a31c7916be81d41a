"""The graphs that ONNX Runtime is given for a case, written down first so that they outlive a crash."""

import fcntl
import os
import pickle
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import partial
from io import BytesIO, FileIO
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from torch_ort import _C

from .case import CPU_PROVIDER

# A tensor as C++ shows it: name, dtype, shape, whether it is on the host, address and contents.
Seen = tuple[str, torch.dtype | None, list[int], bool, int, bytes]


class Value(NamedTuple):
    """An input or output. One that has not been computed has no data."""

    dtype: str
    shape: list[int]
    on_host: bool
    data: bytes | None = None

    def tensor(self) -> Tensor:
        dtype = getattr(torch, self.dtype)
        if not self.data:
            return torch.zeros(self.shape, dtype=dtype)
        return torch.frombuffer(bytearray(self.data), dtype=dtype).view(self.shape)

    def holding(self, tensor: Tensor) -> Self:
        return self._replace(data=tensor.detach().flatten().clone().view(torch.uint8).numpy().tobytes())


class Ending(StrEnum):
    FINISHED = "finished"
    REFUSED = "raised at creation"
    RAISED = "raised in the run"
    DIED_CREATING = "died at creation"
    DIED_RUNNING = "died in the run"


@dataclass
class Graph:
    """One run of one session, or a session that did not come to run."""

    model: bytes
    constants: dict[str, Value]
    """By the name of the file in which the model looks for each."""
    on_provider: bool
    """If not, torch_ort gave the whole graph to ORT's CPU provider."""
    optimizers: list[str]
    kernel_domain: str
    deterministic: bool
    ending: Ending = Ending.DIED_CREATING
    error: str | None = None
    options: dict[str, str] = field(default_factory=dict)
    """The provider's defaults that differ for this session."""
    provider_nodes: dict[str, int] = field(default_factory=dict)
    cpu_nodes: dict[str, int] = field(default_factory=dict)
    inputs: dict[str, Value] = field(default_factory=dict)
    outputs: dict[str, Value | None] = field(default_factory=dict)
    """None stands for one that ORT was to allocate."""
    in_place: dict[str, str] = field(default_factory=dict)
    """For each output that is computed over an input, that input."""
    torch_outputs: dict[str, Value] = field(default_factory=dict)
    """What PyTorch gives for the outputs that are the case's results."""

    @property
    def died(self) -> bool:
        return self.ending in (Ending.DIED_CREATING, Ending.DIED_RUNNING)

    @property
    def has_run(self) -> bool:
        return self.ending not in (Ending.REFUSED, Ending.DIED_CREATING)


def shared_file() -> FileIO:
    """A nameless file to which one process appends, and which another may read or empty."""
    file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
    fcntl.fcntl(file, fcntl.F_SETFL, os.O_APPEND)  # `tempfile` ignores the mode "a".
    return file


class Journal:
    """A file that a worker writes, and that its parent reads if it dies."""

    def __init__(self) -> None:
        self._file = shared_file()
        self._count = 0

    def watch(self, provider: str) -> None:
        _C.watch_sessions(partial(self._follow, provider))

    def clear(self) -> None:
        self._file.truncate(0)

    def close(self) -> None:
        self._file.close()

    def add(self, graph: Graph, is_probe: bool) -> int:
        self._count += 1
        self._file.write(pickle.dumps((self._count, (graph, is_probe))))
        return self._count

    def amend(self, number: int, **changes: Any) -> None:
        self._file.write(pickle.dumps((number, changes)))

    def graphs(self) -> list[Graph]:
        """Those that ran or failed. torch_ort's own questions to a provider count only if it died of one."""
        stream = BytesIO(os.pread(self._file.fileno(), os.fstat(self._file.fileno()).st_size, 0))
        entries: dict[int, tuple[Graph, bool]] = {}
        with suppress(EOFError, pickle.UnpicklingError):  # A worker may be killed while it writes.
            while True:
                number, entry = pickle.load(stream)
                if isinstance(entry, tuple):
                    entries[number] = entry
                elif number in entries:
                    vars(entries[number][0]).update(entry)
        return [
            graph
            for graph, is_probe in entries.values()
            if graph.died or (not is_probe and (graph.outputs or graph.error is not None))
        ]

    def _follow(
        self, bound: str, *, provider: str, constants: Sequence[Seen], counted: bool, **settings: Any
    ) -> "_Session":
        on_provider = provider != CPU_PROVIDER or bound == CPU_PROVIDER
        graph = Graph(constants=_values(constants), on_provider=on_provider, **settings)
        return _Session(self, graph, is_probe=not counted)


class _Session:
    """What csrc/python/watch.cpp calls."""

    def __init__(self, journal: Journal, graph: Graph, is_probe: bool) -> None:
        self._journal = journal
        self._graph = graph
        self._is_probe = is_probe
        self._number = journal.add(graph, is_probe)
        self._ending_if_failed = Ending.REFUSED

    def created(self, provider_nodes: dict[str, int], cpu_nodes: dict[str, int]) -> None:
        if not self._graph.on_provider:
            provider_nodes, cpu_nodes = {}, provider_nodes
        self._graph = replace(self._graph, provider_nodes=provider_nodes, cpu_nodes=cpu_nodes)
        self._ending_if_failed = Ending.RAISED
        self._journal.amend(self._number, ending=Ending.FINISHED)

    def running(self, inputs: Sequence[Seen], outputs: Sequence[Seen]) -> None:
        places = {(on_host, address): name for name, _, _, on_host, address, _ in inputs if address}
        run = replace(
            self._graph,
            ending=Ending.DIED_RUNNING,
            inputs=_values(inputs),
            outputs={s[0]: None if s[1] is None else _value(s)._replace(data=None) for s in outputs},
            in_place={seen[0]: places[seen[3:5]] for seen in outputs if seen[3:5] in places},
        )
        self._number = self._journal.add(run, self._is_probe)

    def ran(self, outputs: Sequence[Seen]) -> None:
        self._journal.amend(self._number, ending=Ending.FINISHED, outputs=_values(outputs))

    def failed(self, message: str) -> None:
        self._journal.amend(self._number, ending=self._ending_if_failed, error=message)


def _value(seen: Seen) -> Value:
    _, dtype, shape, on_host, _, data = seen
    return Value(str(dtype).removeprefix("torch."), shape, on_host, data)


def _values(tensors: Sequence[Seen]) -> dict[str, Value]:
    return {seen[0]: _value(seen) for seen in tensors}
