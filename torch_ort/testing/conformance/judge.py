"""Running one task on the device. This is all that a worker process does."""

import re
import shutil
import time
import traceback
from collections.abc import Callable, Iterable
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch

import torch_ort

from .. import STAGES
from .case import ALONE, CPU_PROVIDER, FROZEN, Case, Settings, Task
from .oracle import Oracle, headline
from .results import FAILED, Failure, Result, Status
from .schedule import later_runs
from .stages import Attempt, Run, attempt, attempt_together
from .values import describe_call, leaves

TRACEBACK_FRAMES = 8
# An optimized session costs as much as seven ops do, before it has any.
OPS_FROZEN_TOGETHER = 24
AND = " and "


def bind(settings: Settings) -> None:
    torch.set_num_threads(settings.threads)
    if settings.library:
        torch_ort.register_provider_library(settings.provider, settings.library)
    torch_ort.set_device(0, settings.provider, dict(settings.options))


class Judge:
    """Runs a task's cases, and announces each run first, so that a crash can be put down to it."""

    def __init__(self, task: Task, settings: Settings, announce: Callable[[str, str], None]) -> None:
        self._task = task
        self._settings = settings
        self._announce = announce
        self._result = Result(task.entry, task.suite, task.dtype)
        self._objection = "No sample applies"
        self._to_freeze: list[tuple[Case, Oracle, Run]] = []
        self._ops_to_freeze = 0

    def run(self) -> Result:
        result, compared, start = self._result, 0, time.process_time()
        torch_ort.reset_stats()
        for sample in self._task.samples():
            cases_before = result.cases
            self._sample(sample, compared)
            compared += result.cases > cases_before
            if compared == self._settings.samples:
                break
        self._freeze()
        result.seconds = round(time.process_time() - start, 3)
        result.fallbacks = sorted(torch_ort.stats().fallbacks)
        result.status = _status(result, self._settings.provider)
        result.reason = self._objection if result.status == Status.LEFT_OUT else None
        return result

    def _sample(self, cases: Iterable[Case], number: int) -> None:
        in_graphs = []
        for case in cases:
            self._announce(case.label, "cpu")
            oracle = Oracle(case, self._task.tolerance)
            if oracle.objection:
                self._objection = oracle.objection
                self._result.skipped += 1
            elif (first := self._alone(case, oracle)).can_fuse:
                in_graphs.append((case, oracle, len(first.graphs)))
        stages = STAGES[: STAGES.index(self._settings.last_stage) + 1]
        for position, run in later_runs(self._task, number, [o.storage_count for _, o, _ in in_graphs]):
            case, oracle, ops = in_graphs[position]
            if run.stage not in stages:
                continue
            if run.stage == FROZEN and not oracle.error:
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
        failures, first = self._result.failures, None
        before = len(failures)
        for (case, oracle, run), found in zip(waiting, attempts, strict=True):
            if failure := _failure(case, oracle, found):
                first = first or failure
                self._compare(case, oracle, run)
            else:
                self._count(found)
        if first and len(failures) == before:
            first.message += " (only in one graph with other samples)"
            failures.append(first)

    def _compare(self, case: Case, oracle: Oracle, run: Run, note: str = "") -> Attempt:
        failures = self._result.failures
        self._announce(case.label, run.stage or "")
        found = attempt(case, run)
        self._count(found)
        if failure := _failure(case, oracle, found):
            failure.message += note
            if all(earlier.status != failure.status for earlier in failures):
                graphs = attempt(case, run, keep_inputs=True).graphs
                _save(_folder(self._task, failure, self._settings), failure, oracle, graphs)
            failures.append(failure)
        return found

    def _count(self, found: Attempt) -> None:
        if (stage := found.run.stage) and found.reached_stage:
            self._result.runs[stage] = self._result.runs.get(stage, 0) + 1


def save_crash(task: Task, failure: Failure, settings: Settings, run: bool) -> Failure:
    """Saves the case that killed another worker. With `run`, this worker's provider supplies the graphs."""
    for case in chain.from_iterable(task.samples()):
        if case.label == failure.case.partition(AND)[0]:
            failure.call = describe_call(case)
            if failure.stage != "cpu":
                graphs = attempt(case, Run(failure.stage), keep_inputs=True).graphs if run else []
                _save(_folder(task, failure, settings), failure, Oracle(case, task.tolerance), graphs)
            break
    return failure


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


def _folder(task: Task, failure: Failure, settings: Settings) -> Path:
    name = f"{task.entry}-{task.suite}-{task.dtype}-{failure.status}"
    return settings.save / re.sub(r"[^\w.-]", "_", name)


def _save(folder: Path, failure: Failure, oracle: Oracle, graphs: list[Any]) -> None:
    try:
        # An earlier run's graphs would pass for this one's.
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        (folder / "failure.txt").write_text(
            "\n".join([f"{failure.where}: {failure.call}", failure.message, failure.detail, ""])
        )
        if oracle.error is None:
            expected = leaves(oracle.expected.result, "result")
            np.savez(folder / "expected.npz", **{k: _array(v) for k, v in expected if v is not None})
        for index, graph in enumerate(graphs):
            graph.save(folder / f"run{index}.onnx")
        failure.saved = str(folder)
    except Exception as error:  # The failure itself matters more than its files.
        failure.detail += f"\nCould not save the case in {folder}: {headline(error)}"


def _array(value: Any) -> Any:
    if not isinstance(value, torch.Tensor):
        return np.asarray(value)
    beyond_numpy = {torch.bfloat16: torch.float32, torch.complex32: torch.complex64}
    return value.to(beyond_numpy.get(value.dtype, value.dtype)).numpy()
