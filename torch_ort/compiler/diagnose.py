"""Finds the values that failed a check on data. A graph that runs only says whether any did."""

import torch

from .. import _C
from ..graph import Value, hint
from ..graph.builder import sources
from ..lower.records import Recording
from ..lower.trace import Trace
from ..passes.draft import Draft
from .export import Contents, standard_model


def diagnose(recording: Recording, position: int, contents: Contents) -> tuple[type[Exception], str]:
    """The error of the check at `position`."""
    trace = Trace(recording, addressable=True)
    check = trace.g.checks[position]
    if check.culprits is None:
        return check.error, check.message
    culprits = check.culprits()
    numbers = {name: hint(x) for name, x in culprits.items() if not isinstance(x, Value)}
    if values := {name: x for name, x in culprits.items() if isinstance(x, Value)}:
        numbers |= zip(
            values, _evaluate(Draft(trace.g, values.values(), trace.inputs), contents), strict=True
        )
    return check.error, check.message.format(**numbers)


def _evaluate(graph: Draft, contents: Contents) -> list[object]:
    model, arrays = standard_model(graph, contents)
    feeds = {
        x.name: torch.frombuffer(bytearray(arrays[x.name].tobytes()), dtype=x.dtype).view(
            arrays[x.name].shape
        )
        for x in sources(graph.nodes)
        if x.name in arrays
    }
    session = _C.Session(_C.cpu_provider(), model.SerializeToString(), counted=False)
    return [result.item() for result in session.run(feeds, dict.fromkeys(x.name for x in graph.outputs))]
