"""Charges the time that a block lost to the lines of its program.

C++ gives a span for each of these (csrc/record/spans.h), with the time that no span within it took:

- "flush": the queue ran. Its name is the reason, and its ops are all that were queued.
- "build": the sessions for its ops were made. Its name is "frozen" if they have constant weights.
- "run": a graph, a product or a flush's only op ran. "unfused" is any other op that ran alone.
- "fallback": PyTorch's CPU kernel for the op of that name ran, with the copies that this takes.
- "watching": the work of `capture`, which is no cost of the program's.
"""

import dataclasses
import enum
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias

from ._C import Span

Ops: TypeAlias = tuple[tuple[int, int], ...]
"""The line and the signature of each op."""

# Of a run that would be needed anyway, only its start is lost.
_MILLISECONDS_TO_START_A_RUN = 0.025
# The first steps of any loop differ in this many ways, as an optimizer makes its state or one line meets
# two layouts.
_VARIANTS_WHILE_WARMING = 2


class Cause(enum.StrEnum):
    FLUSH = "flush"
    FALLBACK = "fallback"
    CHANGING_OPS = "changing ops"
    REBUILD = "rebuild"
    WARM_UP = "warm-up"


class Charge(NamedTuple):
    line: int
    cause: Cause
    detail: str = ""
    """The reason of a flush, or the op that fell back."""


@dataclasses.dataclass
class _History:
    """The flushes that one line has caused."""

    latest: Ops | None = None
    blamed: dict[Ops, set[int]] = dataclasses.field(default_factory=dict)
    """For each sequence, the lines that set it apart when it was new."""
    parts: set[tuple[int, tuple[int, ...]]] = dataclasses.field(default_factory=set)

    def add(self, ops: Ops) -> set[int]:
        if ops not in self.blamed:
            now, before = _by_line(ops), _by_line(self.latest or ops)
            new = {line for line, _ in now - self.parts} if self.latest else set()
            # If no line has new ops, the same ones come in a new choice or order.
            moved = {a[0] for a, b in zip(ops, self.latest or ops, strict=False) if a != b}
            self.blamed[ops] = new or {line for line, _ in now ^ before} or moved
            self.parts |= now
        self.latest = ops
        return self.blamed[ops]


def _by_line(ops: Ops) -> set[tuple[int, tuple[int, ...]]]:
    signatures = defaultdict(list)
    for line, signature in ops:
        signatures[line].append(signature)
    return {(line, tuple(own)) for line, own in signatures.items()}


def _changing_lines(spans: Mapping[int, Span], lines: Mapping[int, int]) -> dict[int, set[int]]:
    """For each flush, the lines that keep its sequence from recurring."""
    histories: dict[tuple[int, str], _History] = defaultdict(_History)
    places = {i: (lines[i], span.name) for i, span in spans.items() if span.kind == "flush"}
    blamed = {i: histories[place].add(tuple(spans[i].ops)) for i, place in places.items()}
    variants = Counter(line for h in histories.values() for own in h.blamed.values() for line in own)
    is_steady = {place: len(h.blamed) <= _VARIANTS_WHILE_WARMING + 1 for place, h in histories.items()}
    # A line that has set only one sequence apart belongs to a first step.
    return {
        i: set() if is_steady[places[i]] else {line for line in own if variants[line] > 1}
        for i, own in blamed.items()
    }


def charges(spans: Sequence[Span], first: int) -> dict[Charge, tuple[float, int]]:
    """The milliseconds of each charge, and how often it was made, by the spans from the `first` on."""
    own: dict[int, Span] = {}
    lines: dict[int, int] = {}
    for i, span in enumerate(spans[first:], first):
        if span.parent < 0 or span.parent in own:
            own[i], lines[i] = span, lines.get(span.parent, span.line)
    changing = _changing_lines(own, lines)
    totals: dict[Charge, float] = defaultdict(float)
    occasions: dict[Charge, set[int]] = defaultdict(set)
    builds: Counter[tuple[str, Ops]] = Counter()

    def charge(to: Charge, milliseconds: float, occasion: int) -> None:
        totals[to] += milliseconds
        occasions[to].add(occasion)

    for i, span in own.items():
        flush = span.parent if span.parent in changing else i
        milliseconds = span.milliseconds
        if span.kind == "run":
            milliseconds = min(milliseconds, _MILLISECONDS_TO_START_A_RUN)
        if span.kind in ("flush", "run", "fallback"):
            # A flush that a fallback needs is part of its cost.
            outer = own[flush].parent
            whole = outer if outer in own and own[outer].kind == "fallback" else flush
            cause = Cause.FALLBACK if own[whole].kind == "fallback" else Cause.FLUSH
            charge(Charge(lines[i], cause, own[whole].name), milliseconds, whole)
        elif span.kind in ("build", "unfused"):
            key = span.name, tuple(span.ops)
            if blamed := changing.get(flush):
                for line in blamed:
                    charge(Charge(line, Cause.CHANGING_OPS), milliseconds / len(blamed), flush)
            elif span.kind == "build" and builds[key] >= _VARIANTS_WHILE_WARMING:
                charge(Charge(span.ops[0][0], Cause.REBUILD), milliseconds, i)
            else:
                charge(Charge(lines[i], Cause.WARM_UP), milliseconds, flush)
            builds[key] += 1
    return {to: (total, len(occasions[to])) for to, total in totals.items()}
