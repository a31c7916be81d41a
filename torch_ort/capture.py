"""Watching what the device runs."""

import contextlib
import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from . import _C
from .lower.records import Recording
from .modes import flush_all

if TYPE_CHECKING:
    import onnx


@dataclass
class CapturedGraph:
    """One run of one graph."""

    flush: int
    """Graphs that ran in the same flush of the queue share this number."""
    reason: str
    """What forced the flush."""
    ops: list[str]
    built: bool
    """Whether its sessions were created for this run."""
    frozen: bool
    """Whether it had weights built in as constants."""
    provider_nodes: Counter[str]
    cpu_nodes: Counter[str]
    _recording: Recording = field(repr=False)
    _contents: list[bytes | None] | None = field(repr=False)

    def to_onnx(self) -> "onnx.ModelProto":
        """The graph in standard ONNX, for the sizes and scalars that it ran with."""
        from .compiler.export import export

        return export(self._recording)[0]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes `to_onnx()` to `path` and, if they were captured, its inputs to `<stem>.inputs.npz`."""
        import numpy as np

        from .compiler.export import export

        model, feeds = export(self._recording, None if self._contents is None else self._contents.__getitem__)
        Path(path).write_bytes(model.SerializeToString())
        if self._contents is not None:
            np.savez(Path(path).with_suffix(".inputs.npz"), **feeds)


@dataclass(eq=False)
class _Watcher:
    inputs: bool
    whole: bool
    graphs: list[CapturedGraph] = field(default_factory=list)


_watchers: list[_Watcher] = []


def _observe(
    flush: int,
    reason: str,
    recording: Recording,
    built: bool,
    frozen: bool,
    nodes: tuple[dict[str, int], dict[str, int]],
    contents: list[bytes | None],
) -> None:
    ops = [record.description.name for record in recording.records]
    for watcher in _watchers:
        kept = contents if watcher.inputs else None
        watcher.graphs.append(
            CapturedGraph(
                flush, reason, ops, built, frozen, Counter(nodes[0]), Counter(nodes[1]), recording, kept
            )
        )


def _rewatch() -> None:
    _C.observe(
        _observe if _watchers else None, any(w.inputs for w in _watchers), any(w.whole for w in _watchers)
    )


@contextlib.contextmanager
def capture(inputs: bool = False, *, whole: bool = True) -> Iterator[list[CapturedGraph]]:
    """Collects every graph that runs for the ops in the block; with `inputs`, a copy of its inputs too.

    With `whole`, a flush that recurs becomes one graph however long it is, so that a model can be saved as
    one file. Without, it runs as it does when nothing watches.
    """
    flush_all("capture")
    watcher = _Watcher(inputs, whole)
    _watchers.append(watcher)
    _rewatch()
    try:
        yield watcher.graphs
        flush_all("capture")
    finally:
        _watchers.remove(watcher)
        _rewatch()
