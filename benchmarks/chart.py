"""Draws the speeds as a chart."""

from pathlib import Path

from benchmarks.results import Results, grouped_rows, is_valid
from benchmarks.sides import BASELINE


def save_chart(results: Results, path: Path) -> None:
    """Bars that start at `cpu`'s speed, on a log scale, so that half and double look equally far."""
    import matplotlib
    from matplotlib.figure import Figure
    from matplotlib.patches import Patch
    from matplotlib.ticker import FuncFormatter, NullLocator

    colours = {side: f"C{index}" for index, side in enumerate(s for s in results["sides"] if s != BASELINE)}
    rows = [row for group in grouped_rows(results).values() for row in group]
    figure = Figure(layout="constrained")
    axes = figure.subplots()
    y, ticks = 0.0, []
    for row in rows:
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
    axes.set_yticks(ticks, [row["title"] for row in rows])
    axes.set_xlabel("Speed over eager cpu (median and range)")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.spines[["top", "right"]].set_visible(False)
    legend = [Patch(color=colour, label=results["sides"][side]) for side, colour in colours.items()]
    figure.legend(handles=legend, loc="outside upper center", ncols=4, frameon=False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "benchmarks"}):
        figure.savefig(path, metadata={"Date": None})
