"""For testing the device and execution providers."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from .. import _C
from ..modes import flush_all

STAGES = ("alone", "fused", "frozen")


def provider_library_path() -> str:
    """The library of `TestExecutionProvider`, for `torch_ort.register_provider_library`."""
    return str(Path(__file__).with_name("libtest_execution_provider.so"))


@contextlib.contextmanager
def stage(name: str) -> Iterator[None]:
    """A context in which each flush runs at once as it would at one stage of a loop.

    "alone" is op by op, and "fused" one graph. "frozen" is one graph that ORT optimizes, in which each tensor
    that is alive and is not written is a constant.
    """
    if name not in STAGES:
        raise ValueError(f"{name!r} is not one of: {', '.join(STAGES)}")
    flush_all("stage")
    before = _C.exchange_stage(1 + STAGES.index(name))
    try:
        yield
        flush_all("stage")
    finally:
        _C.exchange_stage(before)


@dataclass
class Refusals:
    happened: bool = False
    """Once the block has ended: whether it came to an allocation that was refused."""


@contextlib.contextmanager
def refuse_allocations(after: int, count: int = 2**62) -> Iterator[Refusals]:
    """A context in which `count` allocations fail after the first `after`, for tensors and inside graphs."""
    refusals = Refusals()
    _C.refuse_allocations(after, count)
    try:
        yield refusals
    finally:
        refusals.happened = _C.refuse_allocations(0, 0) < 0
