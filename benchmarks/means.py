"""The headline: mean speeds over sets of rows, with the cost of starting beside them."""

import math
import statistics

from benchmarks.cells import difference, step_number, table
from benchmarks.comparison import Record
from benchmarks.results import Results, grouped_rows, is_valid
from benchmarks.sides import BASELINE

_HEADER = [
    "Rows",
    "Side",
    "Speed, geometric mean",
    "Slowest row",
    "First ten steps over `cpu`, mean (most)",
    "Set-up over `cpu`, mean",
    "Caught up at step, median",
    "Rows never caught up",
    "Peak memory over `cpu`, geometric mean (most)",
]


def geometric_mean(rows: list[Record], side: str) -> float | None:
    """The mean speed, if the side has one in every row: means over different rows cannot be compared."""
    if not rows or _rows_run(rows, side) != rows:
        return None
    return statistics.geometric_mean(row["sides"][side]["speed"]["median"] for row in rows)


def row_sets(results: Results) -> dict[str, list[Record]]:
    """Each group's rows, then its applications if they are only some of them."""
    groups = {group: rows for group, rows in grouped_rows(results).items() if group != "overhead"}
    sets = {group.capitalize(): rows for group, rows in groups.items()}
    for group, rows in groups.items():
        applications = [row for row in rows if "application" in row["traits"]]
        if 0 < len(applications) < len(rows):
            sets[f"{group.capitalize()}, applications only"] = applications
    return sets


def summary(results: Results) -> str:
    lines, gaps = [], []
    for label, rows in row_sets(results).items():
        for side, title in results["sides"].items():
            if side in (BASELINE, "ort_high"):  # The headline is at the default precision.
                continue
            if geometric_mean(rows, side):
                lines.append([f"{label} ({len(rows)})", title, *_figures(rows, side)])
            elif all(side in row["sides"] or "error" in row["sides"][BASELINE] for row in rows):
                gaps.append(f"- {label}, {title}: {_gap(rows, side)}")
    return "\n\n".join(filter(None, [table(_HEADER, lines) if lines else "", "\n".join(gaps)]))


def _rows_run(rows: list[Record], side: str) -> list[Record]:
    return [row for row in rows if side in row["sides"] and is_valid(row["sides"][side])]


def _figures(rows: list[Record], side: str) -> list[str]:
    records = [row["sides"][side] for row in rows]
    delays = [record["extra_first_steps_seconds"] for record in records]
    memory = [record["memory_ratio"] for record in records]
    catch_ups = sorted((r["catch_up"] for r in records), key=lambda at: at["step"] if at else math.inf)
    return [
        f"**{geometric_mean(rows, side):.2f}x**",
        f"{min(record['speed']['median'] for record in records):.2f}x",
        f"{difference(statistics.mean(delays))} ({difference(max(delays))})",
        difference(statistics.mean(record["extra_setup_seconds"] for record in records)),
        step_number(catch_ups[len(catch_ups) // 2]),
        str(catch_ups.count(None)),
        f"{statistics.geometric_mean(memory):.2f}x ({max(memory):.2f}x)",
    ]


def _gap(rows: list[Record], side: str) -> str:
    """Why a side has no mean, and how it compares with `ort` on the rows that it did run."""
    run = _rows_run(rows, side)
    text = f"no mean, as it has a speed for {len(run)} of {len(rows)} rows."
    if side != "ort" and (ours := geometric_mean(run, "ort")):
        text += f" Over those it has {geometric_mean(run, side):.2f}x, and ort {ours:.2f}x."
    return text
