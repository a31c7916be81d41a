"""Turns results into Markdown tables and a chart."""

import statistics
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks.measure import Record
from benchmarks.sides import BASELINE

Results = dict[str, Any]


def is_valid(record: Record) -> bool:
    """Whether the side finished, and with no wrong result."""
    return "error" not in record and record["agrees"] is not False


def geometric_mean(rows: list[Record], side: str) -> float | None:
    """The mean speed, if the side has one in every row: means over different rows cannot be compared."""
    records = [row["sides"].get(side) for row in rows]
    if not all(record and is_valid(record) for record in records):
        return None
    return statistics.geometric_mean(record["speed"]["median"] for record in records)


def markdown(results: Results) -> str:
    machine, settings = results["machine"], results["settings"]
    versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
    parts = [
        f"{machine['processor']}, {settings['threads']} threads, float32; {versions}. "
        f"Batch sizes x{settings['batch_scale']}, depths x{settings['depth_scale']}.",
        f"Speed over eager `cpu`: the median of {settings['rounds']} alternating rounds, and their range.",
        _speed_table(results),
        "Time of the set-up (imports, the move to the device, an export) / the first step / the tenth step.",
        _table(results, [_row(results, row, _start) for row in results["workloads"].values()]),
        "Peak resident memory of the whole process, in MiB. That includes an exporter or a compiler.",
        _table(results, [_row(results, row, _memory) for row in results["workloads"].values()]),
        "\n".join(_notes(results)),
    ]
    return "\n\n".join(filter(None, parts)) + "\n"


def duration(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds >= 0.9995 else f"{seconds * 1e3:.3g} ms"


def describe_speed(side: str, record: Record) -> str:
    if side == BASELINE:
        return duration(record["step_seconds"])
    if not is_valid(record):
        return "wrong result"
    return "{median:.2f}x ({low:.2f}-{high:.2f})".format(**record["speed"])


def _start(side: str, record: Record) -> str:
    steps = record["first_steps_seconds"]
    return " / ".join(map(duration, (record["setup_seconds"], steps[0], steps[9])))


def _memory(side: str, record: Record) -> str:
    return f"{record['usage']['peak_bytes'] / 2**20:,.0f}"


def _row(results: Results, row: Record, describe: Callable[[str, Record], str]) -> list[str]:
    def cell(side: str) -> str:
        record = row["sides"].get(side)
        if record is None:
            return ""
        return "did not run" if "error" in record else describe(side, record)

    return [row["title"], *map(cell, results["sides"])]


def _table(results: Results, rows: list[list[str]]) -> str:
    header = ["Workload", *results["sides"].values()]
    rule = ["---"] + ["---:"] * len(results["sides"])
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [header, rule, *rows])


def _speed_table(results: Results) -> str:
    groups: dict[str, list[Record]] = {}
    for row in results["workloads"].values():
        groups.setdefault(row["group"], []).append(row)
    lines = []
    for group, rows in groups.items():
        lines += [_row(results, row, describe_speed) for row in rows]
        if len(rows) > 1:
            means = [None if side == BASELINE else geometric_mean(rows, side) for side in results["sides"]]
            lines.append([f"**Geometric mean, {group}**", *(f"**{m:.2f}x**" if m else "" for m in means)])
    return _table(results, lines)


def _notes(results: Results) -> list[str]:
    notes = []
    for row in results["workloads"].values():
        if row["random"]:
            notes.append(f"- {row['title']}: results are not compared, as it draws random numbers.")
        for side, record in row["sides"].items():
            where = f"- {row['title']}, {results['sides'][side]}"
            if "error" in record:
                notes.append(f"{where}: `{record['error'][:200].replace('`', '')}`")
            elif fallbacks := record["usage"].get("fallbacks"):
                notes.append(f"{where}: PyTorch computed {', '.join(sorted(fallbacks))}.")
    return notes


def save_chart(results: Results, path: Path) -> None:
    """Bars that start at `cpu`'s speed, on a log scale, so that half and double look equally far."""
    import matplotlib
    from matplotlib.figure import Figure
    from matplotlib.patches import Patch
    from matplotlib.ticker import FuncFormatter, NullLocator

    colours = {side: f"C{index}" for index, side in enumerate(s for s in results["sides"] if s != BASELINE)}
    figure = Figure(layout="constrained")
    axes = figure.subplots()
    y, ticks = 0.0, []
    for row in results["workloads"].values():
        speeds = {s: r["speed"] for s, r in row["sides"].items() if s != BASELINE and is_valid(r)}
        ticks.append(y + (len(speeds) - 1) / 2)
        for side, speed in speeds.items():
            axes.barh(y, speed["median"] - 1, left=1, height=0.85, color=colours[side])
            axes.plot([speed["low"], speed["high"]], [y, y], color="0.2", linewidth=0.7)
            label, end = f"{speed['median']:.2f}x", (max(speed["high"], 1), y)
            axes.annotate(label, end, (3, 0), textcoords="offset points", va="center", fontsize=7)
            y += 1
        y += 1.2

    figure.set_size_inches(8.5, 1.6 + 0.14 * y)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter(FuncFormatter(lambda ratio, _: f"{ratio:g}x"))
    axes.xaxis.set_minor_locator(NullLocator())
    low, high = axes.get_xlim()
    axes.set_xlim(min(low, 0.5), max(high * 1.2, 2))
    axes.set_ylim(y - 1, -1.2)
    axes.set_yticks(ticks, [row["title"] for row in results["workloads"].values()])
    axes.set_xlabel("Speed over eager cpu (median and range)")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.spines[["top", "right"]].set_visible(False)
    legend = [Patch(color=colour, label=results["sides"][side]) for side, colour in colours.items()]
    figure.legend(handles=legend, loc="outside upper center", ncols=4, frameon=False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "benchmarks"}):
        figure.savefig(path, metadata={"Date": None})
