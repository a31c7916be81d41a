"""Running one task on the device. This is all that a worker process does."""

import contextlib
import re
import shutil
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch

import torch_ort

from .case import CPU_PROVIDER, Case, Settings, Task
from .oracle import Oracle, Outcome, headline
from .results import FAILED, Failure, Result, Status
from .values import Arguments, describe_call, leaves

TRACEBACK_FRAMES = 8


@dataclass
class Attempt:
    """One run of a case on the device."""

    outcome: Outcome | None = None
    error: Exception | None = None
    called: bool = False
    graphs: list[Any] = field(default_factory=list)
    fallbacks: set[str] = field(default_factory=set)


def bind(settings: Settings) -> None:
    torch.set_num_threads(settings.threads)
    if settings.library:
        torch_ort.register_provider_library(settings.provider, settings.library)
    torch_ort.set_device(0, settings.provider, dict(settings.options))


def judge(task: Task, settings: Settings, announce: Callable[[str, str], None]) -> Result:
    """Runs a task's cases, and announces each one first, so that a crash can be put down to it."""
    result = Result(task.entry, task.suite, task.dtype)
    objection, compared = "No sample applies", 0
    for sample in task.samples():
        cases_before = result.cases
        for case in sample:
            announce(case.label, "")
            oracle = Oracle(case, task.tolerance)
            if oracle.objection:
                objection = oracle.objection
                result.skipped += 1
            else:
                _judge_case(task, case, oracle, settings, result)
        compared += result.cases > cases_before
        if compared == settings.samples:
            break
    result.status = _status(result, settings.provider)
    result.reason = objection if result.status == Status.LEFT_OUT else None
    return result


def _judge_case(task: Task, case: Case, oracle: Oracle, settings: Settings, result: Result) -> None:
    result.cases += 1
    for repetition in range(settings.repeat):
        attempt = _attempt(case)
        _note_placement(result, attempt)
        if failure := _failure(case, oracle, attempt):
            if repetition:
                failure.message += f" (in run {repetition + 1}; the first was right)"
            if all(earlier.status != failure.status for earlier in result.failures):
                _save(_folder(task, failure, settings), failure, oracle, attempt.graphs)
            result.failures.append(failure)
            return


def save_crash(task: Task, failure: Failure, settings: Settings, run: bool) -> str | None:
    """Saves the case that killed another worker. With `run`, this worker's provider supplies the graphs."""
    for case in chain.from_iterable(task.samples()):
        if case.label == failure.case:
            graphs = _attempt(case).graphs if run else []
            _save(_folder(task, failure, settings), failure, Oracle(case, task.tolerance), graphs)
            break
    return failure.saved


def _attempt(case: Case) -> Attempt:
    attempt = Attempt()
    try:
        arguments = Arguments(case, torch_ort.device())
        _synchronize()
        torch_ort.reset_stats()
        attempt.called = True
        with torch_ort.capture(inputs=True) as attempt.graphs:
            result = case.function(*arguments.args, **arguments.kwargs)
        attempt.outcome = Outcome(case, arguments, result)
    except Exception as error:
        attempt.error = error
        # Whatever is still queued must not be blamed on the next case.
        with contextlib.suppress(Exception):
            _synchronize()
    if attempt.called:
        attempt.fallbacks = set(torch_ort.stats().fallbacks)
    return attempt


def _synchronize() -> None:
    torch.get_device_module(torch_ort.device()).synchronize()


def _failure(case: Case, oracle: Oracle, attempt: Attempt) -> Failure | None:
    error, instead = attempt.error, f"; cpu raises {headline(oracle.error)}" if oracle.error else ""
    if error is not None:
        if attempt.called and type(error) is type(oracle.error):
            return None
        status, message = Status.ERROR, headline(error) + instead
        detail = "".join(traceback.format_exception(error, limit=-TRACEBACK_FRAMES))
    elif oracle.error:
        status, message, detail = Status.WRONG, "raised no error" + instead, ""
    else:
        assert attempt.outcome is not None
        if not (mismatch := oracle.mismatch(attempt.outcome, torch_ort.device())):
            return None
        status = Status.WRONG
        message, _, detail = mismatch.partition("\n")
    nodes = sorted({op for graph in attempt.graphs for op in (*graph.provider_nodes, *graph.cpu_nodes)})
    context = {
        "ops": sorted(torch_ort.stats().ops),
        "ONNX nodes": nodes,
        "fallbacks": sorted(attempt.fallbacks),
    }
    lines = [f"{name}: {', '.join(items)}" for name, items in context.items() if items and attempt.called]
    return Failure(
        status, case.label, describe_call(case), message, "\n".join([detail.strip(), *lines]).strip()
    )


def _note_placement(result: Result, attempt: Attempt) -> None:
    result.fallbacks = sorted({*result.fallbacks, *attempt.fallbacks})
    for graph in attempt.graphs:
        result.provider_nodes = sorted({*result.provider_nodes, *graph.provider_nodes})
        result.cpu_nodes = sorted({*result.cpu_nodes, *graph.cpu_nodes})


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
            "\n".join([f"{failure.case}: {failure.call}", failure.message, failure.detail, ""])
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
