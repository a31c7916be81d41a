"""Turns results into Markdown."""

from collections.abc import Callable

from benchmarks import cells
from benchmarks.cells import describe_speed, duration
from benchmarks.chart import save_chart
from benchmarks.comparison import Record
from benchmarks.means import geometric_mean, summary
from benchmarks.results import Results, grouped_rows, is_valid, upgraded
from benchmarks.sides import BASELINE, TRAINING_APIS

__all__ = [
    "Results",
    "describe_speed",
    "duration",
    "geometric_mean",
    "is_valid",
    "markdown",
    "save_chart",
    "sections",
]


def markdown(results: Results) -> str:
    return "\n\n".join(filter(None, sections(results).values())) + "\n"


def sections(results: Results) -> dict[str, str]:
    """The parts of the report, by name. One with nothing to show is empty."""
    results = upgraded(results)
    return {
        "machine": _machine(results),
        "means": summary(results),
        "speed": _tables(
            results,
            f"Speed over eager `cpu`: the median of {_rounds(results)} alternating rounds, and their range. "
            "The `cpu` column is the time of a step.",
            describe_speed,
        ),
        "start": _tables(
            results,
            "Time of the first ten steps of a fresh process, and how much longer that is than on `cpu`.",
            cells.describe_first_steps,
        ),
        "catch-up": _tables(
            results,
            "The step from which a side's total time, set-up included, stays within `cpu`'s.",
            cells.describe_catch_up,
            shows_baseline=False,
        ),
        "set-up": _tables(
            results,
            "Time of the set-up (imports, the move to the device, an export) / "
            "the first step / the tenth step.",
            cells.describe_setup,
        ),
        "memory": _tables(
            results,
            "Peak resident memory of the whole process, in MiB. That includes an exporter or a compiler.",
            cells.describe_memory,
        ),
        "notes": "\n".join(_notes(results)),
    }


def _machine(results: Results) -> str:
    machine, settings = results["machine"], results["settings"]
    versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
    return (
        f"{machine['processor']}, {settings['threads']} threads, float32 at the default precision unless "
        f"another is named; {versions}. "
        f"Batch sizes x{settings['batch_scale']}, depths x{settings['depth_scale']}."
    )


def _rounds(results: Results) -> str:
    records = [record for row in results["workloads"].values() for record in row["sides"].values()]
    counts = {len(r["round_seconds"]) for r in records if "error" not in r} or {results["settings"]["rounds"]}
    return " or ".join(map(str, sorted(counts)))


def _tables(
    results: Results, caption: str, describe: Callable[[str, Record], str], shows_baseline: bool = True
) -> str:
    """One figure for each row and side. The training APIs have a table of their own."""

    def cell(row: Record, side: str) -> str:
        record = row["sides"].get(side)
        if record is None:
            return ""
        if "error" in record:
            return "took too long" if record.get("timed_out") else "did not run"
        return describe(side, record)

    rows = [row for group in grouped_rows(results).values() for row in group]
    measured = [side for side in results["sides"] if any(side in row["sides"] for row in rows)]
    general = [s for s in measured if s not in TRAINING_APIS and (shows_baseline or s != BASELINE)]
    tables = []
    for sides in general, [side for side in measured if side in TRAINING_APIS]:
        lines = [[row["title"], *(cell(row, side) for side in sides)] for row in rows]
        if lines := [line for line in lines if any(line[1:])]:
            tables.append(cells.table(["Workload", *(results["sides"][side] for side in sides)], lines))
    return "\n\n".join([caption, *tables]) if tables else ""


def _notes(results: Results) -> list[str]:
    notes = []
    for row in results["workloads"].values():
        if row["random"]:
            notes.append(f"- {row['title']}: results are not compared, as it draws random numbers.")
        if "fixed depth" in row["traits"] and results["settings"]["depth_scale"] > 1:
            notes.append(f"- {row['title']}: the depth is not scaled.")
        for side, record in row["sides"].items():
            where = f"- {row['title']}, {results['sides'][side]}"
            if "error" in record:
                notes.append(f"{where}: `{record['error'][:200].replace('`', '')}`")
            elif fallbacks := record["usage"].get("fallbacks"):
                notes.append(f"{where}: PyTorch computed {', '.join(sorted(fallbacks))}.")
            elif record["usage"].get("wholly_compiled") is False:
                notes.append(f"{where}: part of the model ran eagerly.")
    return notes
