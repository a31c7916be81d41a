"""Strict and immediate mode. Both hold for the whole process, as backward runs on a thread of its own."""

import contextlib
import os
from collections.abc import Iterator

from . import _C


@contextlib.contextmanager
def strict() -> Iterator[None]:
    """A context in which an op that would fall back to PyTorch's CPU kernels raises instead."""
    _C.add_to_strict(1)
    try:
        yield
    finally:
        _C.add_to_strict(-1)


@contextlib.contextmanager
def immediate() -> Iterator[None]:
    """A context in which each op runs at its call, and so raises there too."""
    flush_all("immediate mode")
    _C.add_to_immediate(1)
    try:
        yield
    finally:
        _C.add_to_immediate(-1)


def flush_all(reason: str) -> None:
    for index in range(_C.device_count()):
        _C.flush(index, reason)


def is_set(variable: str, by_default: bool = False) -> bool:
    text = os.environ.get(variable, "").strip().lower()
    return text not in ("0", "false", "off", "no") if text else by_default


_C.add_to_strict(is_set("TORCH_ORT_STRICT"))
_C.add_to_immediate(is_set("TORCH_ORT_IMMEDIATE"))
