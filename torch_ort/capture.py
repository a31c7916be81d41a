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


_watchers: list[tuple[list[CapturedGraph], bool]] = []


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
    for graphs, inputs in _watchers:
        kept = contents if inputs else None
        graphs.append(
            CapturedGraph(
                flush, reason, ops, built, frozen, Counter(nodes[0]), Counter(nodes[1]), recording, kept
            )
        )


def _rewatch() -> None:
    _C.observe(_observe if _watchers else None, any(inputs for _, inputs in _watchers))


@contextlib.contextmanager
def capture(inputs: bool = False) -> Iterator[list[CapturedGraph]]:
    """Collects every graph that runs for the ops in the block; with `inputs`, a copy of its inputs too."""
    flush_all("capture")
    watcher: tuple[list[CapturedGraph], bool] = ([], inputs)
    _watchers.append(watcher)
    _rewatch()
    try:
        yield watcher[0]
        flush_all("capture")
    finally:
        _watchers[:] = [other for other in _watchers if other is not watcher]
        _rewatch()
