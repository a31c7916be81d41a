"""Running a case on the device at one stage: alone, fused with neighbours, or with its inputs frozen."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from torch import Tensor

import torch_ort
from torch_ort.capture import CapturedGraph
from torch_ort.modes import flush_all

from .case import ALONE, FROZEN, FUSED, Case
from .neighbours import upload_through_op
from .oracle import Outcome
from .values import Arguments, upload


class Run(NamedTuple):
    stage: str | None
    """None leaves it to the device, which fuses what recurs."""
    variable: int | None = None
    """When frozen, the one storage that is no constant. With none, ORT folds the op away."""


@dataclass
class Attempt:
    """One run of a case on the device."""

    run: Run
    outcome: Outcome | None = None
    error: Exception | None = None
    called: bool = False
    graphs: list[CapturedGraph] = field(default_factory=list)
    fallbacks: set[str] = field(default_factory=set)

    @property
    def can_fuse(self) -> bool:
        return any(graph.reason != "immediate mode" for graph in self.graphs)

    @property
    def was_split(self) -> bool:
        """Whether a flush that should have been one graph ran op by op."""
        flushes = [graph.flush for graph in self.graphs if graph.reason != "queue full"]
        return self.run.stage in (FUSED, FROZEN) and len(set(flushes)) < len(flushes)

    @property
    def reached_stage(self) -> bool:
        """Not every case can: an op that writes its only tensor has nothing to freeze."""
        if self.run.stage == FROZEN:
            return any(graph.frozen for graph in self.graphs)
        if self.run.stage == FUSED:
            return any(len(graph.ops) > 1 for graph in self.graphs)
        return self.run.stage == ALONE and all(len(graph.ops) == 1 for graph in self.graphs)


def attempt(case: Case, run: Run, keep_inputs: bool = False) -> Attempt:
    found = Attempt(run)

    def move(index: int, flat: Tensor) -> Tensor:
        is_computed = run.stage == FUSED or index == run.variable
        return (upload_through_op if is_computed else upload)(flat, torch_ort.device())

    torch_ort.reset_stats()
    staged = torch_ort.testing.stage(run.stage) if run.stage else contextlib.nullcontext()
    try:
        with staged, torch_ort.capture(keep_inputs) as found.graphs:
            arguments = Arguments(case, torch_ort.device(), move=move)
            if run.stage not in (FUSED, FROZEN):  # Moving a module is no part of what it is credited with.
                torch_ort.reset_stats()
                found.graphs.clear()
            found.called = True
            through_op = run.stage in (FUSED, FROZEN)
            outcome = Outcome(case, arguments, case.function(*arguments.args, **arguments.kwargs), through_op)
            found.outcome = outcome.read()
    except Exception as error:
        found.error = error
        # Whatever is still queued must not be blamed on the next case.
        with contextlib.suppress(Exception):
            flush_all("check")
    if found.called:
        found.fallbacks = set(torch_ort.stats().fallbacks)
    return found


def later_runs(storages: Sequence[int], turn: int, thorough: bool) -> Iterator[tuple[int, Run]]:
    """The runs that follow "alone" for the cases of a sample, which have these many storages each.

    Every sample is fused and frozen. Unless `thorough`, its cases and the ways to freeze them take turns.
    """
    for position, count in enumerate(storages):
        if thorough or position == turn % len(storages):
            yield position, Run(FUSED)
        if thorough or position == (turn + 1) % len(storages):
            round_ = turn if thorough else turn // len(storages)
            ways = [Run(FROZEN), Run(FROZEN, round_ // 2 % count)] if count > 1 else [Run(FROZEN)]
            for run in ways if thorough else [ways[round_ % len(ways)]]:
                yield position, run
