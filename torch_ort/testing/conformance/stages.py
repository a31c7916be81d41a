"""Running a case on the device at one stage: alone, fused with neighbours, or with its inputs frozen."""

from collections.abc import Sequence
from contextlib import nullcontext, suppress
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

    def move(self, index: int, storage: Tensor) -> Tensor:
        is_computed = self.stage == FUSED or index == self.variable
        return (upload_through_op if is_computed else upload)(storage, torch_ort.device())


@dataclass
class Attempt:
    """One run of a case on the device."""

    run: Run
    outcome: Outcome | None = None
    error: Exception | None = None
    called: bool = False
    graphs: list[CapturedGraph] = field(default_factory=list)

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
    return attempt_together([(case, run)], keep_inputs)[0]


def attempt_together(cases: Sequence[tuple[Case, Run]], keep_inputs: bool = False) -> list[Attempt]:
    """Runs cases of one stage in one flush. They share its graphs, and its error."""
    stage = cases[0][1].stage
    attempts = [Attempt(run) for _, run in cases]
    graphs: list[CapturedGraph] = []
    try:
        with (
            torch_ort.testing.stage(stage) if stage else nullcontext(),
            torch_ort.capture(keep_inputs) as graphs,
        ):
            # All stay alive until the flush, as only then are they frozen.
            copies = [Arguments(case, torch_ort.device(), move=run.move) for case, run in cases]
            outcomes = []
            for (case, _), copy, found in zip(cases, copies, attempts, strict=True):
                found.called = True
                through_op = stage in (FUSED, FROZEN)
                outcomes.append(Outcome(case, copy, case.function(*copy.args, **copy.kwargs), through_op))
            for found, outcome in zip(attempts, outcomes, strict=True):
                found.outcome = outcome.read()
    except Exception as error:
        for found in attempts:
            found.error = error
        # Whatever is still queued must not be blamed on the next case.
        with suppress(Exception):
            flush_all("check")
    for found in attempts:
        found.graphs = graphs
    return attempts
