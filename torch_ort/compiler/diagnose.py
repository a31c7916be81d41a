"""Finds the values that failed a check on data. A graph that runs only says whether any did."""

from collections.abc import Callable
from typing import Any

import torch

from .. import _C
from ..graph import Value, hint
from .legalize import legalize
from .trace import Recording, Trace


def diagnose(
    recording: tuple[Any, ...], own_kernels: bool, position: int, contents: Callable[[int], bytes | None]
) -> tuple[type[Exception], str]:
    """The error of the check at `position`, given a way to read the storage in each slot."""
    trace = Trace(Recording(*recording), own_kernels, addressable=True)
    check = trace.g.checks[position]
    if check.culprits is None:
        return check.error, check.message
    numbers = {
        name: _evaluate(trace, culprit, contents) if isinstance(culprit, Value) else hint(culprit)
        for name, culprit in check.culprits().items()
    }
    return check.error, check.message.format(**numbers)


def _evaluate(trace: Trace, value: Value, contents: Callable[[int], bytes | None]) -> object:
    from ..graph.proto import model_proto, sources

    nodes = legalize(trace.g, trace.g.nodes_for([value]))
    for known in (*sources(nodes), *(output for node in nodes for output in node.outputs)):
        known.fix()
    feeds = {}
    for source in filter(trace.inputs.__contains__, sources(nodes)):
        slot, offset = trace.inputs[source]
        start, size = hint(offset) * source.dtype.itemsize, int(source.numel) * source.dtype.itemsize
        data = bytearray((contents(slot) or b"")[start : start + size])
        feeds[source.name] = torch.frombuffer(data, dtype=source.dtype).view([int(n) for n in source.shape])
    session = _C.Session(_C.cpu_provider(), model_proto(nodes, [value]).SerializeToString(), counted=False)
    return session.run(feeds, {value.name: None})[0].item()
