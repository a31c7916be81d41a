"""Measures one workload on several sides, in alternating rounds."""

import contextlib
import math
import statistics
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.comparison import Record, costs, speed
from benchmarks.process import Worker, WorkerError, WorkerTimeout
from benchmarks.sides import BASELINE, Side
from benchmarks.workloads import Workload

WARM_UP_STEPS = 10
TOLERANCE = 2e-3
BFLOAT16_TOLERANCE = 0.1


@dataclass(frozen=True)
class Settings:
    rounds: int
    round_seconds: float
    batch_scale: int
    depth_scale: int
    threads: int
    timeout: float
    peer_timeout: float | None = None


def agree(actual: list[list[float]], expected: list[list[float]], tolerance: float = TOLERANCE) -> bool:
    """Whether every step's result matches: integers exactly, floats relative to the step's largest."""
    for got, want in zip(map(np.asarray, actual), map(np.asarray, expected), strict=True):
        allowed = tolerance * np.abs(want).max() if want.dtype.kind == "f" else 0
        if got.shape != want.shape or not (np.abs(got - want) <= allowed).all():
            return False
    return True


def measure(workload: Workload, sides: list[Side], settings: Settings, logs: Path) -> dict[str, Record]:
    """A record for each side; one that could not finish holds "error". The baseline comes first."""
    with contextlib.closing(_Contest(workload, settings, logs)) as contest:
        contest.launch(sides)
        for side in sides:
            contest.enter(side)
        for number in range(settings.rounds):
            contest.run_round(number)
        return contest.finish()


class _Contest:
    def __init__(self, workload: Workload, settings: Settings, logs: Path) -> None:
        self._workload, self._settings, self._logs = workload, settings, logs
        self._workers: dict[str, Worker] = {}
        self._records: dict[str, Record] = {}
        self._expected: list[list[float]] = []

    def launch(self, sides: list[Side]) -> None:
        """Starts the processes together, and waits until each has built its model. None of that is timed."""
        settings = self._settings
        for side in sides:
            loop = {"workload": self._workload.name, "side": side.name, "threads": settings.threads}
            loop |= {"batch": settings.batch_scale, "depth": settings.depth_scale}
            log = self._logs / f"{self._workload.name}.{side.name}.log"
            if side.name == BASELINE or BASELINE in self._workers:
                with self._dropping_on_error(side.name):
                    self._workers[side.name] = Worker(side.python(), loop, log, settings.timeout)
        for side in sides:
            if side.name in self._workers:
                with self._dropping_on_error(side.name):
                    self._workers[side.name].call("usage")

    def enter(self, side: Side) -> None:
        """Runs the side's first steps and checks their results."""
        if not (worker := self._workers.get(side.name)):
            return
        if side.peer and self._settings.peer_timeout:
            worker.allow(self._settings.peer_timeout)
        with self._dropping_on_error(side.name):
            first = worker.call("warm_up", WARM_UP_STEPS)
            if side.name == BASELINE:
                self._expected = first["results"]
            comparable = side.name != BASELINE and "random" not in self._workload.traits
            tolerance = BFLOAT16_TOLERANCE if "bfloat16" in self._workload.traits else TOLERANCE
            self._records[side.name] = {
                "agrees": agree(first["results"], self._expected, tolerance) if comparable else None,
                "setup_seconds": first["setup_seconds"],
                "first_steps_seconds": first["seconds"],
                "usage_after_first_steps": worker.call("usage"),
                "round_seconds": [],
                "round_steps": [],
            }

    def run_round(self, number: int) -> None:
        counts = {name: self._steps_per_round(name) for name in self._workers}
        for name in reversed(counts) if number % 2 else counts:
            if name in self._workers:
                with self._dropping_on_error(name):
                    first = WARM_UP_STEPS + number * counts[name]
                    seconds = self._workers[name].call("run", first, counts[name])
                    self._records[name]["round_seconds"].append(seconds)
                    self._records[name]["round_steps"].append(counts[name])

    def finish(self) -> dict[str, Record]:
        for name in list(self._workers):
            if name in self._workers:
                with self._dropping_on_error(name):
                    record = self._records[name]
                    record["usage"] = self._workers[name].call("usage")
                    record["step_seconds"] = statistics.median(record["round_seconds"])
                    record["speed"] = speed(self._records[BASELINE]["round_seconds"], record["round_seconds"])
                    record |= costs(self._records[BASELINE], record)
        return self._records

    def close(self) -> None:
        while self._workers:
            self._workers.popitem()[1].close()

    def _steps_per_round(self, name: str) -> int:
        pacer = BASELINE if "varied" in self._workload.traits else name
        warm = statistics.median(self._records[pacer]["first_steps_seconds"][WARM_UP_STEPS // 2 :])
        return max(2, math.ceil(self._settings.round_seconds / warm))

    @contextlib.contextmanager
    def _dropping_on_error(self, name: str) -> Iterator[None]:
        try:
            yield
        except (WorkerError, OSError) as error:
            if name == BASELINE:  # Nothing is left to compare with.
                self.close()
                self._records.clear()
            elif name in self._workers:
                self._workers.pop(name).close()
            self._records[name] = {"error": str(error)}
            if isinstance(error, WorkerTimeout):
                self._records[name]["timed_out"] = True
