"""Gathering what is known of a failing case, to save it."""

import functools
import os
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torch_ort.capture import CapturedGraph
from torch_ort.graph.messages import ModelProto

from . import folder
from .case import AND, ANY_DTYPE, Settings, Setup, Task
from .compare import same_bits
from .journal import Ending, Graph
from .oracle import Oracle, Outcome, headline
from .rerun import Standard, verdict
from .results import Failure
from .values import is_dense, leaves
from .worker import Trail

# They change what a case does, so the command that shows it again sets them too.
VARIABLES = ("TORCH_ORT_IMMEDIATE", "TORCH_ORT_LIBRARY")
_library_sha256 = functools.cache(folder.sha256)


class Evidence:
    """Takes the graphs and the log of the case that `trail` is on."""

    def __init__(self, task: Task, settings: Settings, setup: Setup, failure: Failure, trail: Trail) -> None:
        self._task = task
        self._settings = settings
        self._setup = setup
        self.failure = failure
        self.graphs = {f"run{n}": graph for n, graph in enumerate(without_retried(trail.journal.graphs()))}
        self.log = trail.log()
        self.at_fault = [name for name, graph in self.graphs.items() if graph.died]
        self.standard = Standard(task.tolerance, settings.accuracy)
        self.expected: dict[str, Any] | None = None
        self.twins: Sequence[CapturedGraph] = ()
        self.needs_other_cases = AND in failure.case

    @property
    def has_own_kernels(self) -> bool:
        return any(
            node.domain == graph.kernel_domain
            for graph in self.graphs.values()
            if graph.kernel_domain
            for node in ModelProto.FromString(graph.model).graph.node
        )

    def examine(self, oracle: Oracle, outcome: Outcome | None, trail: Trail) -> None:
        """Finds the graphs that show the failure in new sessions, as a replay will have them."""
        self.expected, self.standard = expected_arrays(oracle), standard_of(oracle, self.standard)
        if outcome:
            self._link_results(oracle, outcome)
        start = trail.printed_bytes
        for standard in self.standard, replace(self.standard, against_torch=True):
            if at_fault := [
                name for name, graph in self.graphs.items() if self._fails(graph, standard, trail)
            ]:
                self.at_fault, self.standard = at_fault, standard
                break
        # A session that an earlier case created said nothing of that in this one.
        if again := trail.printed(start, trail.printed_bytes):
            self.log += f"--- When its graphs were created and run again:\n{again}"

    def save(self) -> None:
        task, failure = self._task, self.failure
        name = re.sub(r"[^\w.-]", "_", f"{task.entry}-{task.suite}-{task.dtype}-{failure.status}")
        path = self._settings.save / name
        try:
            self._write(path)
            failure.saved = str(path)
        except Exception as error:  # The failure itself matters more than its files.
            failure.detail += f"\nCould not save the case in {path}: {headline(error)}"

    def _fails(self, graph: Graph, standard: Standard, trail: Trail) -> bool:
        if standard.against_torch and not graph.torch_outputs:
            return False
        # Each step has the whole timeout, or a wrong result on a slow provider would turn into a hang.
        found = verdict(
            graph, standard, lambda _: trail.announce(self.failure.case, self.failure.stage or "")
        )
        return bool(found.differences)

    def _write(self, path: Path) -> None:
        task, settings, failure = self._task, self._settings, self.failure
        about = {"entry": task.entry, "suite": task.suite, "dtype": task.dtype}
        saved = folder.Saved(
            failure=about | {key: getattr(failure, key) for key in ("case", "stage", "status", "message")},
            command=self._command(),
            provider=self._setup.provider,
            library=self._setup.library,
            library_sha256=self._setup.library and _library_sha256(self._setup.library),
            given_options=self._setup.given_options,
            options=self._setup.options,
            versions=self._setup.versions,
            threads=settings.threads,
            timeout=settings.timeout,
            standard=self.standard,
            at_fault=self.at_fault,
            graphs=self.graphs,
        )
        folder.write(path, saved)
        lines = [f"{failure.where}: {failure.call}", failure.message, failure.detail, ""]
        lines += [f"Graphs at fault: {', '.join(self.at_fault) or 'none fails by itself'}"]
        (path / "failure.txt").write_text("\n".join([*lines, f"To run this case again: {saved.command}", ""]))
        (path / "log.txt").write_text(self.log)
        if self.expected is not None:
            np.savez(path / "expected.npz", **self.expected)
        for index, twin in enumerate(self.twins):
            twin.save(path / f"standard{index}.onnx")

    def _command(self) -> str:
        task, settings = self._task, self._settings
        usual = Settings(settings.save)
        flags = {"provider": self._setup.provider, "library": self._setup.library, "ops": task.entry}
        flags |= {"suite": task.suite, "dtype": None if task.dtype == ANY_DTYPE else task.dtype}
        flags |= vars(settings.accuracy)
        names = ["seed", "repeat", "threads", "timeout", "last_stage"]
        if self.needs_other_cases or not self.failure.call:
            names.append("samples")
        else:
            flags["case"] = self.failure.case
        flags |= {name: value for name in names if (value := getattr(settings, name)) != getattr(usual, name)}
        pairs = [(name.replace("_", "-"), str(value)) for name, value in flags.items() if value is not None]
        pairs += [("option", f"{key}={value}") for key, value in self._setup.given_options.items()]
        words = ["python", "-m", "torch_ort", "check"]
        for flag, text in pairs:
            words += [f"--{flag}={text}"] if text.startswith("-") else [f"--{flag}", text]
        variables = [f"{name}={shlex.quote(os.environ[name])}" for name in VARIABLES if os.environ.get(name)]
        return " ".join([*variables, shlex.join([*words, "--verbose"])])

    def _link_results(self, oracle: Oracle, outcome: Outcome) -> None:
        """Gives PyTorch's value of each result to the last output that holds the device's."""
        outputs = [
            (g, name, v) for g in self.graphs.values() for name, v in g.outputs.items() if v and v.data
        ]
        # Where a right and a wrong result look alike, the wrong one must have the last word.
        for got, want in sorted(_comparable(oracle, outcome), key=lambda pair: not same_bits(*pair)):
            for graph, name, value in reversed(outputs):
                if value.tensor().dtype == got.dtype and same_bits(value.tensor(), got):
                    graph.torch_outputs[name] = value.holding(want)
                    break


def expected_arrays(oracle: Oracle) -> dict[str, Any] | None:
    if oracle.error:
        return None
    return {path: _array(v) for path, v in leaves(oracle.expected.result, "result") if v is not None}


def standard_of(oracle: Oracle, standard: Standard) -> Standard:
    strictness = oracle.strictest()
    return (
        replace(standard, zeros=strictness.zeros, may_overflow=strictness.may_overflow)
        if strictness
        else standard
    )


def _comparable(oracle: Oracle, outcome: Outcome) -> Iterator[tuple[Tensor, Tensor]]:
    for path, expected in oracle.computed.items():
        actual: Any = outcome.values.get(path)
        if is_dense(actual) and (actual.dtype, actual.shape) == (expected.dtype, expected.shape):
            got, want = outcome.as_computed(path, actual), outcome.as_computed(path, expected)
            if got is not None and want is not None:
                yield got, want


def without_retried(graphs: list[Graph]) -> list[Graph]:
    """A provider may refuse a graph with symbolic sizes. It is then given one with fixed sizes."""
    return [
        graph
        for graph, following in zip(graphs, [*graphs[1:], None], strict=False)
        if not (
            graph.ending == Ending.REFUSED and following and _is_symbolic(graph) > _is_symbolic(following)
        )
    ]


def _is_symbolic(graph: Graph) -> bool:
    body = ModelProto.FromString(graph.model).graph
    infos = (*body.input, *body.output, *body.value_info)
    return any(dim.dim_param for info in infos for dim in info.type.tensor_type.shape.dim)


def _array(value: Any) -> Any:
    if not isinstance(value, Tensor):
        return np.asarray(value)
    beyond_numpy = {torch.bfloat16: torch.float32, torch.complex32: torch.complex64}
    return value.to(beyond_numpy.get(value.dtype, value.dtype)).numpy()
