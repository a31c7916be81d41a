"""Counts of the work done since the last reset."""

from collections import Counter
from dataclasses import dataclass

from . import _C
from .modes import flush_all


@dataclass(frozen=True)
class Stats:
    ops: Counter[str]
    """The calls of each op that was handed to ONNX Runtime."""
    fallbacks: Counter[str]
    """The calls of each op that PyTorch's CPU kernels computed."""
    runs: int
    sessions_created: int
    lowerings: int
    """How often an op was lowered in Python."""
    provider_nodes: Counter[str]
    """The ONNX nodes, in the sessions created, that the device's provider took."""
    cpu_nodes: Counter[str]
    """Those that were left to ORT's CPU provider."""


def stats() -> Stats:
    """Runs what is queued, so that it is counted, and returns the counts."""
    flush_all("stats")
    counts = _C.stats()
    counts.update({name: Counter(x) for name, x in counts.items() if isinstance(x, dict)})
    return Stats(**counts)


def reset_stats() -> None:
    flush_all("stats")
    _C.reset_stats()
