"""Finds the dtypes that a provider silently narrows or saturates, by asking it for telling sums."""

import torch

from .. import _C
from ..graph import Builder

_SUMS = {
    torch.float64: (1.0, 2.0**-40),
    torch.int64: (2**60, 1),
    torch.int32: (2**30, 1),
    torch.int16: (2**15 - 1, 2),
    torch.int8: (100, 100),
    torch.uint8: (200, 100),
}
# No sum shows what a provider does to these, and real models rarely use them.
_NEVER_TRUSTED = (torch.uint16, torch.uint32, torch.uint64, torch.float16, torch.bfloat16)


def computes_exactly(provider: _C.Provider, dtype: torch.dtype) -> bool:
    return _adds_exactly(provider, dtype) if dtype in _SUMS else dtype not in _NEVER_TRUSTED


def _adds_exactly(provider: _C.Provider, dtype: torch.dtype) -> bool:
    from ..graph.proto import model_proto

    g = Builder()
    total = g.value(dtype, [1], "a") + g.value(dtype, [1], "b")
    feeds = {
        name: torch.tensor([n], dtype=dtype, device="cpu") for name, n in zip("ab", _SUMS[dtype], strict=True)
    }
    model = model_proto(g.nodes, [total]).SerializeToString()
    try:
        sessions = [_C.Session(p, model, counted=False) for p in (provider, _C.cpu_provider())]
        answers = [session.run(feeds, {total.name: None})[0].tolist() for session in sessions]
    except RuntimeError:
        return False
    # A provider that declines the sum has shown nothing, and may still narrow in the ops that it does take.
    return not sessions[0].cpu_nodes and answers[0] == answers[1]
