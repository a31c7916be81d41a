"""What a run found, and its JSON form."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any

from .case import UsageError

FORMAT_VERSION = 1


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
        path.write_text(json.dumps({"format_version": FORMAT_VERSION, **asdict(self)}, indent=1) + "\n")


def load(paths: Sequence[Path]) -> Report:
    """Merges saved reports. Where two hold the same task, the later one counts."""
    first, *others = reports = [_load_one(path) for path in paths]
    for path, other in zip(paths[1:], others, strict=True):
        if (other.provider, other.versions) != (first.provider, first.versions):
            raise UsageError(
                f"{path} is for {other.provider} with {other.versions}, "
                f"but {paths[0]} is for {first.provider} with {first.versions}."
            )
    results = {(r.entry, r.suite, r.dtype): r for report in reports for r in report.results}
    runs = [run for report in reports for run in report.runs]
    return Report(first.provider, first.versions, runs, list(results.values()))


def _load_one(path: Path) -> Report:
    try:
        data = json.loads(path.read_text())
        if (version := data["format_version"]) != FORMAT_VERSION:
            raise UsageError(f"{path} has format version {version}; this torch_ort reads {FORMAT_VERSION}.")
        results = [Result(**fields) for fields in data["results"]]
        for result, fields in zip(results, data["results"], strict=True):
            result.status = Status(result.status)
            result.failures = [Failure(**f | {"status": Status(f["status"])}) for f in fields["failures"]]
        return Report(data["provider"], data["versions"], data["runs"], results)
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise UsageError(f"Cannot read {path} as a file written by `check --json`: {error!r}") from error
