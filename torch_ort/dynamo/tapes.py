"""Calls that are recorded once and then played with no Python (csrc/record/tape.h)."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Sequence, Sized
from typing import Any, Generic, TypeVar

import torch
from torch._C._dynamo.guards import GlobalStateGuard

from .. import _C

_TENSOR = object()
_CONSTANTS = (bool, int, float, type(None))
# A record takes about 700 bytes, and a key up to 100 for each input.
_MOST_RECORDS, _RECORDS_PER_KEY = 32768, 32


class Taped:
    """A function of a list, for inputs that `_C.describe_inputs` describes alike."""

    def __init__(self, tape: _C.Tape, outputs: Sequence[Any]) -> None:
        self._tape = tape
        self._outputs = [_TENSOR if _C.is_taped(x) else x for x in outputs]
        self._has_constants = any(x is not _TENSOR for x in self._outputs)

    def __len__(self) -> int:
        return len(self._tape)

    def __call__(self, inputs: Sequence[Any]) -> list[Any]:
        tensors = self._tape.play(inputs)
        if not self._has_constants:
            return tensors
        rest = iter(tensors)
        return [next(rest) if x is _TENSOR else x for x in self._outputs]


def record(
    function: Callable[[], Sequence[Any]], inputs: Sequence[Any]
) -> tuple[Sequence[Any], Taped | None]:
    """The results of `function`, which reads `inputs`, and its tape if it did nothing but queue ops."""
    before = _C.describe_inputs(inputs)
    modes, host_generator, caches_casts = (
        GlobalStateGuard(),
        torch.get_rng_state(),
        torch.is_autocast_cache_enabled(),
    )
    torch.set_autocast_cache_enabled(False)
    try:
        outputs, tape = _C.record_tape(function, inputs)
    finally:
        torch.set_autocast_cache_enabled(caches_casts)
    is_all = (
        modes.check()
        and torch.equal(host_generator, torch.get_rng_state())
        and before == _C.describe_inputs(inputs)
        and all(_C.is_taped(x) or isinstance(x, _CONSTANTS) for x in outputs)
    )
    return outputs, Taped(tape, outputs) if tape is not None and is_all else None


Entry = TypeVar("Entry", bound=Sized)


class Shelf(Generic[Entry]):
    """What is known of calls, by the description of their inputs. It forgets the least recently used."""

    def __init__(self) -> None:
        self._entries: OrderedDict[bytes, tuple[Entry, int]] = OrderedDict()
        self._cost = 0

    def get(self, key: bytes) -> Entry | None:
        try:
            self._entries.move_to_end(key)
            return self._entries[key][0]
        except KeyError:
            return None

    def put(self, key: bytes, entry: Entry) -> None:
        cost = len(entry) + max(_RECORDS_PER_KEY, len(key) // 700)
        self._cost += cost - self._entries.pop(key, (entry, 0))[1]
        self._entries[key] = entry, cost
        while self._cost > _MOST_RECORDS and len(self._entries) > 1:
            self._cost -= self._entries.popitem(last=False)[1][1]
