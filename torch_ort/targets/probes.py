"""Finds out what a provider can do, by giving it small models."""

from collections.abc import Sequence

import torch

from .. import _C
from ..graph import Builder, Int, Node, Value
from ..graph.builder import example_of
from ..graph.symbols import Symbols

_SUMS = {
    torch.float64: (1.0, 2.0**-40),
    torch.int64: (2**60, 1),
    torch.int32: (2**30, 1),
    torch.int16: (2**15 - 1, 2),
    torch.int8: (100, 100),
    torch.uint8: (200, 100),
}
# No sum shows what a provider does to these.
_NEVER_TRUSTED = (torch.uint16, torch.uint32, torch.uint64, torch.float16, torch.bfloat16)


def computes_exactly(provider: _C.Provider, dtype: torch.dtype) -> bool:
    """False for a dtype that it silently narrows or saturates."""
    return _adds_exactly(provider, dtype) if dtype in _SUMS else dtype not in _NEVER_TRUSTED


def _adds_exactly(provider: _C.Provider, dtype: torch.dtype) -> bool:
    g = Builder()
    total = (first := g.value(dtype, [1], "a")) + g.value(dtype, [1], "b")
    # OpenVINO adds int32 exactly, and compares it as float32.
    results = [total, total.eq(first)] if dtype.itemsize >= 4 else [total]
    feeds = {
        name: torch.tensor([n], dtype=dtype, device="cpu") for name, n in zip("ab", _SUMS[dtype], strict=True)
    }
    # A provider that declines the sum has shown nothing, and may still narrow in the ops that it does take.
    sessions = [_session_if_taken(p, results) for p in (provider, _C.cpu_provider())]
    fetches = dict.fromkeys(value.name for value in results)
    try:
        answers = [[y.tolist() for y in session.run(feeds, fetches)] for session in sessions if session]
    except RuntimeError:
        return False
    return len(answers) == 2 and answers[0] == answers[1]


def takes(provider: _C.Provider, node: Node) -> bool:
    """Whether it takes `node`, at the sizes that this has now."""
    return _session_if_taken(provider, example_of(node).outputs) is not None


def needs_fixed_sizes(provider: _C.Provider) -> bool:
    """Whether it takes a product only if its sizes are known."""
    symbolic, fixed = (_products(rows, 1) for rows in (Symbols().input(0, 4), 4))
    return not _session_if_taken(provider, symbolic) and bool(_session_if_taken(provider, fixed))


def compiles(provider: _C.Provider) -> bool:
    """Whether it makes one node of several. Otherwise it has a kernel for each, as far as can be seen."""
    try:
        return _C.joins_nodes(provider, _model(_products(4, 2)))
    except RuntimeError:
        return False


def _products(rows: Int, count: int) -> list[Value]:
    g = Builder()
    x = g.value(torch.float32, [rows, 4])
    for _ in range(count):
        x = x @ g.value(torch.float32, [4, 4])
    return [x]


def _model(outputs: Sequence[Value]) -> bytes:
    from ..graph.proto import model_proto

    return model_proto(outputs[0].g.nodes, outputs).SerializeToString()


def _session_if_taken(provider: _C.Provider, outputs: Sequence[Value]) -> _C.Session | None:
    try:
        session = _C.Session(provider, _model(outputs), counted=False)
    except RuntimeError:
        return None
    return None if session.cpu_nodes else session
