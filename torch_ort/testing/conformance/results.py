"""What a run found, and its JSON form."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any

import torch

import torch_ort

from .case import UsageError

FORMAT_VERSION = 2
# Version 1 lacks only fields that have defaults.
READABLE_VERSIONS = (1, FORMAT_VERSION)


class Status(StrEnum):
    PROVIDER = "provider"
    CPU_PROVIDER = "cpu-provider"
    FALLBACK = "fallback"
    WRONG = "wrong"
    ERROR = "error"
    CRASHED = "crashed"
    LEFT_OUT = "left-out"


ON_ORT = (Status.PROVIDER, Status.CPU_PROVIDER)
RIGHT = (*ON_ORT, Status.FALLBACK)
FAILED = (Status.CRASHED, Status.WRONG, Status.ERROR)  # Worst first.


@dataclass
class Failure:
    status: Status
    case: str
    call: str
    message: str
    detail: str = ""
    saved: str | None = None
    stage: str | None = None
    error: float | None = None
    """The largest `|got - cpu| / max(1, |cpu|)` of a wrong element, if that is a number."""

    @property
    def where(self) -> str:
        return f"{self.case}, {self.stage}" if self.stage else self.case


@dataclass
class Result:
    """The outcome of one task. Its status is that of its worst case."""

    entry: str
    suite: str
    dtype: str
    status: Status = Status.LEFT_OUT
    cases: int = 0
    skipped: int = 0
    failures: list[Failure] = field(default_factory=list)
    fallbacks: list[str] = field(default_factory=list)
    provider_nodes: list[str] = field(default_factory=list)
    cpu_nodes: list[str] = field(default_factory=list)
    reason: str | None = None
    """Why the entry is left out, or why its failure is a known exception."""
    limit: str | None = None
    """How much that exception excuses."""
    runs: dict[str, int] = field(default_factory=dict)
    """For each stage, the runs whose graphs show that they reached it."""
    seconds: float = 0.0
    """Processor time."""

    @property
    def key(self) -> tuple[str, str, str]:
        return self.entry, self.suite, self.dtype

    @property
    def fails_run(self) -> bool:
        return self.status in FAILED and self.reason is None


@dataclass
class Report:
    provider: str
    versions: dict[str, str]
    runs: list[dict[str, Any]]
    """The arguments of each run that contributed results."""
    results: list[Result] = field(default_factory=list)

    def save(self, path: Path) -> None:
        path.write_text(json.dumps(self._fields(), indent=1) + "\n")

    def start_journal(self, path: Path) -> None:
        """A journal is a report on one line, and then a line for each further result."""
        path.write_text(json.dumps(self._fields()) + "\n")

    def _fields(self) -> dict[str, Any]:
        return {"format_version": FORMAT_VERSION, **asdict(self)}


def versions() -> dict[str, str]:
    """This loads ONNX Runtime, which a process that forks workers must not do."""
    return {
        "torch_ort": torch_ort.__version__,
        "torch": str(torch.__version__),
        "onnxruntime": torch_ort.runtime_version(),
    }


def journal_of(path: Path) -> Path:
    return path.with_name(f"{path.name}.partial")


def append(journal: Path, result: Result) -> None:
    with journal.open("a") as file:
        file.write(json.dumps(asdict(result)) + "\n")


def load(paths: Sequence[Path]) -> Report:
    """Merges saved reports. Where two hold the same task, the later one counts."""
    first, *others = reports = [_load_one(path) for path in paths]
    for path, other in zip(paths[1:], others, strict=True):
        if (other.provider, other.versions) != (first.provider, first.versions):
            raise UsageError(
                f"{path} is for {other.provider} with {other.versions}, "
                f"but {paths[0]} is for {first.provider} with {first.versions}."
            )
    results = {r.key: r for report in reports for r in report.results}
    runs = [run for report in reports for run in report.runs]
    return Report(first.provider, first.versions, runs, list(results.values()))


def _load_one(path: Path) -> Report:
    try:
        text = path.read_text().lstrip()
        data, end = json.JSONDecoder().raw_decode(text)
        # A run that was killed may have left half a line.
        data["results"] += [json.loads(line) for line in text[end:].split("\n")[:-1] if line.strip()]
        if (version := data["format_version"]) not in READABLE_VERSIONS:
            raise UsageError(f"{path} has format version {version}; this torch_ort reads {FORMAT_VERSION}.")
        results = [Result(**fields) for fields in data["results"]]
        for result, fields in zip(results, data["results"], strict=True):
            result.status = Status(result.status)
            result.failures = [Failure(**f | {"status": Status(f["status"])}) for f in fields["failures"]]
        return Report(data["provider"], data["versions"], data["runs"], results)
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise UsageError(f"Cannot read {path} as a file written by `check --json`: {error!r}") from error
