"""A traced graph as one standard ONNX model that any runtime can load."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from ..graph import Value, hint
from ..graph.builder import sources
from ..lower.records import Recording
from ..lower.trace import Trace
from ..passes.draft import Draft
from .pipeline import make_standard

if TYPE_CHECKING:
    import onnx

Contents = Callable[[int], bytes | None]
"""Gives the bytes of the storage in a slot, or None if it has never held any."""


def export(recording: Recording, contents: Contents | None = None) -> tuple[onnx.ModelProto, dict[str, Any]]:
    """The model with its sizes and scalars fixed, and its inputs if given the `contents` of the slots."""
    trace = Trace(recording, addressable=True)
    graph = Draft(trace.g, [write.value for write in trace.writes], trace.inputs, trace.whole_writes())
    return standard_model(graph, contents)


def standard_model(graph: Draft, contents: Contents | None) -> tuple[onnx.ModelProto, dict[str, Any]]:
    from ..graph.proto import model_proto, numpy_dtype

    make_standard(graph)
    for value in (*sources(graph.nodes), *(v for node in graph.nodes for v in node.outputs)):
        value.fix()
    inputs = [value for value in sources(graph.nodes) if value in graph.inputs]
    _rename(inputs, "input")
    _rename(graph.outputs, "output")
    feeds = {}
    for value in inputs if contents else ():
        (slot, offset), dtype, count = graph.inputs[value], numpy_dtype(value), int(value.numel)
        data = contents and contents(slot)
        flat = (
            np.frombuffer(data, dtype, count, hint(offset) * dtype.itemsize)
            if data
            else np.zeros(count, dtype)
        )
        feeds[value.name] = flat.reshape([int(n) for n in value.shape])
    return model_proto(graph.nodes, graph.outputs), feeds


def _rename(values: Iterable[Value], prefix: str) -> None:
    for position, value in enumerate(values):
        value.name = f"{prefix}_{position}"
