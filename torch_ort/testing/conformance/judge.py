"""Running one task on the device. This is all that a worker process does."""

import time
import traceback
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain
from typing import Any

import torch_ort

from .. import STAGES
from .case import ALONE, AND, CPU_PROVIDER, FROZEN, Case, Settings, Setup, Task
from .evidence import Evidence, expected_arrays, standard_of
from .oracle import Oracle, headline
from .precision import narrowed, with_values
from .rerun import Standard
from .results import FAILED, Failure, Result, Status
from .schedule import every_run, later_runs
from .stages import Attempt, Run, attempt, attempt_together
from .values import describe_call
from .worker import Trail

TRACEBACK_FRAMES = 8
# An optimized session costs as much as seven ops do, before it has any.
OPS_FROZEN_TOGETHER = 24
ON_CPU = "cpu"  # The stage in which PyTorch computes what is right.


class Judge:
    """Runs a task's cases, and announces each run first, so that a crash can be put down to it."""

    def __init__(self, task: Task, settings: Settings, setup: Setup, trail: Trail) -> None:
        self._task = task
        self._settings = settings
        self._setup = setup
        self._trail = trail
        self._announce = trail.announce
        self._result = Result(task.entry, task.suite, task.dtype)
        self._objection = "No sample applies"
        self._to_freeze: list[tuple[Case, Oracle, Run]] = []
        self._ops_to_freeze = 0

    def run(self) -> Result:
        result, compared, start = self._result, 0, time.process_time()
        torch_ort.reset_stats()
        self._trail.journal.watch(self._setup.provider)
        for sample in self._task.samples():
            cases_before = result.cases
            self._sample(_chosen(sample, self._settings), compared)
            compared += result.cases > cases_before
            if compared == self._settings.samples:
                break
        self._freeze()
        result.seconds = round(time.process_time() - start, 3)
        result.fallbacks = sorted(torch_ort.stats().fallbacks)
        result.status = _status(result, self._setup.provider)
        result.reason = self._objection if result.status == Status.LEFT_OUT else None
        return result

    def _sample(self, cases: Iterable[Case], number: int) -> None:
        in_graphs = []
        for case in cases:
            self._announce(case.label, ON_CPU)
            oracle = Oracle(case, self._task.tolerance, self._settings.accuracy)
            if oracle.objection:
                self._objection = oracle.objection
                self._result.skipped += 1
            elif (first := self._alone(case, oracle)).can_fuse:
                in_graphs.append((case, oracle, len(first.graphs)))
        stages = STAGES[: STAGES.index(self._settings.last_stage) + 1]
        storages, is_single = [o.storage_count for _, o, _ in in_graphs], self._settings.case is not None
        for position, run in every_run(storages) if is_single else later_runs(self._task, number, storages):
            case, oracle, ops = in_graphs[position]
            if run.stage not in stages:
                continue
            if run.stage == FROZEN and not oracle.error and not is_single:
                self._to_freeze.append((case, oracle, run))
                self._ops_to_freeze += ops
            else:
                self._compare(case, oracle, run)
        if self._ops_to_freeze >= OPS_FROZEN_TOGETHER:
            self._freeze()

    def _alone(self, case: Case, oracle: Oracle) -> Attempt:
        result = self._result
        result.cases += 1
        failures = len(result.failures)
        first = self._compare(case, oracle, Run(ALONE))
        for graph in first.graphs:
            result.provider_nodes = sorted({*result.provider_nodes, *graph.provider_nodes})
            result.cpu_nodes = sorted({*result.cpu_nodes, *graph.cpu_nodes})
        for repetition in range(2, self._settings.repeat + 1):
            if len(result.failures) == failures:
                self._compare(case, oracle, Run(None), f" (in run {repetition}; the first was right)")
        return first

    def _freeze(self) -> None:
        """Runs the waiting cases in one graph, and those that fail there again by themselves."""
        waiting, self._to_freeze, self._ops_to_freeze = self._to_freeze, [], 0
        if not waiting:
            return
        self._announce(AND.join(dict.fromkeys(case.label for case, _, _ in waiting)), FROZEN)
        attempts = attempt_together([(case, run) for case, _, run in waiting])
        failures, before = self._result.failures, len(self._result.failures)
        failing = []
        for (case, oracle, run), found in zip(waiting, attempts, strict=True):
            if failure := _failure(case, oracle, found):
                failing.append((case, oracle, run, found, failure))
            else:
                self._count(found)
        if not failing:
            return
        _, first_oracle, _, first_found, first = failing[0]
        evidence = self._evidence(first)
        for case, oracle, run, _, _ in failing:
            self._compare(case, oracle, run)
        if len(failures) == before:
            first.message += " (only in one graph with other samples)"
            if evidence:
                evidence.needs_other_cases = True
                evidence.examine(first_oracle, first_found.outcome, self._trail)
                if evidence.has_own_kernels:
                    together = [(case, run) for case, _, run in waiting]
                    evidence.twins = attempt_together(together, keep_inputs=True)[0].graphs
                evidence.save()
            failures.append(first)

    def _compare(self, case: Case, oracle: Oracle, run: Run, note: str = "") -> Attempt:
        self._announce(case.label, run.stage or "")
        found = attempt(case, run)
        self._count(found)
        if failure := _failure(case, oracle, found):
            failure.message += note
            if evidence := self._evidence(failure):
                evidence.examine(oracle, found.outcome, self._trail)
                if evidence.has_own_kernels:
                    evidence.twins = attempt(case, run, keep_inputs=True).graphs
                evidence.save()
            self._result.failures.append(failure)
        return found

    def _evidence(self, failure: Failure) -> Evidence | None:
        """Only the first failure of each status is saved."""
        if any(earlier.status == failure.status for earlier in self._result.failures):
            return None
        return Evidence(self._task, self._settings, self._setup, failure, self._trail)

    def _count(self, found: Attempt) -> None:
        result = self._result
        if (stage := found.run.stage) and found.reached_stage:
            result.runs[stage] = result.runs.get(stage, 0) + 1
        # A provider may take a node only once its weights are constants. Other nodes are the neighbours'.
        later = {op for graph in found.graphs for op in graph.provider_nodes if op in result.cpu_nodes}
        result.provider_nodes = sorted({*result.provider_nodes, *later})


def describe(task: Task, failure: Failure, settings: Settings) -> tuple[str, dict[str, Any] | None, Standard]:
    """The arguments of the case that killed another worker, cpu's result, and what it is held to."""
    standard = Standard(task.tolerance, settings.accuracy)
    for case in _chosen(chain.from_iterable(task.samples()), settings):
        if case.label == failure.case.partition(AND)[0]:
            if failure.stage == ON_CPU:
                return describe_call(case), None, standard
            oracle = Oracle(case, task.tolerance)
            return describe_call(case), expected_arrays(oracle), standard_of(oracle, standard)
    return "", None, standard


def _chosen(cases: Iterable[Case], settings: Settings) -> Iterator[Case]:
    """With a precision, both sides get numbers that it holds, so that none is rounded across a step."""
    precision = settings.accuracy.dtype
    for case in cases:
        if settings.case not in (None, case.label):
            continue
        yield (
            with_values(case, partial(narrowed, precision=precision))
            if precision and not case.raises
            else case
        )


def _failure(case: Case, oracle: Oracle, found: Attempt) -> Failure | None:
    error, instead = found.error, f"; cpu raises {headline(oracle.error)}" if oracle.error else ""
    size = None
    if error is not None:
        if found.called and type(error) is type(oracle.error):
            return None
        status, message = Status.ERROR, headline(error) + instead
        detail = "".join(traceback.format_exception(error, limit=-TRACEBACK_FRAMES))
    elif oracle.error:
        status, message, detail = Status.WRONG, "raised no error" + instead, ""
    elif found.outcome and (mismatch := oracle.mismatch(found.outcome, torch_ort.device())):
        status, size = Status.WRONG, mismatch.error
        message, _, detail = mismatch.partition("\n")
    elif found.was_split:
        status, message, detail = Status.ERROR, "ran op by op, as one graph could not be built or run", ""
    else:
        return None
    nodes = sorted({op for graph in found.graphs for op in (*graph.provider_nodes, *graph.cpu_nodes)})
    context = {
        "not frozen": [] if found.run.variable is None else [f"tensor argument {found.run.variable}"],
        "ops": sorted({op for graph in found.graphs for op in graph.ops}),
        "ONNX nodes": nodes,
        "fallbacks so far": sorted(torch_ort.stats().fallbacks),
    }
    lines = [f"{name}: {', '.join(items)}" for name, items in context.items() if items and found.called]
    detail = "\n".join([detail.strip(), *lines]).strip()
    return Failure(
        status, case.label, describe_call(case), message, detail, stage=found.run.stage, error=size
    )


def _status(result: Result, provider: str) -> Status:
    if result.failures:
        return min((failure.status for failure in result.failures), key=FAILED.index)
    if not result.cases:
        return Status.LEFT_OUT
    if result.fallbacks:
        return Status.FALLBACK
    return Status.CPU_PROVIDER if result.cpu_nodes and provider != CPU_PROVIDER else Status.PROVIDER
