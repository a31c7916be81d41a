"""What a side's times and memory come to, beside those of the baseline that ran with it."""

import itertools
import math
import statistics
from typing import Any

Record = dict[str, Any]


def speed(baseline_seconds: list[float], seconds: list[float]) -> Record:
    """Speed over the baseline. Ratios are taken within a round, so a slow spell of the machine cancels."""
    ratios = [base / own for base, own in zip(baseline_seconds, seconds, strict=True)]
    return {"median": statistics.median(ratios), "low": min(ratios), "high": max(ratios)}


def costs(baseline: Record, record: Record) -> Record:
    """The side's start and its memory, against the baseline's."""
    return {
        "extra_setup_seconds": record["setup_seconds"] - baseline["setup_seconds"],
        "extra_first_steps_seconds": sum(record["first_steps_seconds"])
        - sum(baseline["first_steps_seconds"]),
        "catch_up": catch_up(baseline, record),
        "memory_ratio": record["usage"]["peak_bytes"] / baseline["usage"]["peak_bytes"],
    }


def catch_up(baseline: Record, record: Record) -> Record | None:
    """The step from which the side's total time, set-up included, stays within the baseline's.

    Past the steps that both ran, that is extrapolated at the steady speed. None means never.
    """
    ratio = record["speed"]["median"]
    lags = [own - base for base, own in zip(_totals(baseline), _totals(record), strict=False)]
    if ratio < 1 or (ratio == 1 and lags[-1] > 0):
        return None
    if lags[-1] > 0:
        gain_per_step = baseline["step_seconds"] * (1 - 1 / ratio)
        return {"step": len(lags) + math.ceil(lags[-1] / gain_per_step), "extrapolated": True}
    last_behind = max((step for step, lag in enumerate(lags, 1) if lag > 0), default=0)
    return {"step": last_behind + 1, "extrapolated": False}


def _totals(record: Record) -> list[float]:
    """The time spent by the end of each step. Those of a round are timed together, and count as equal."""
    steps = list(record["first_steps_seconds"])
    for seconds, count in zip(record["round_seconds"], record.get("round_steps", []), strict=False):
        steps += [seconds] * count
    return [record["setup_seconds"] + total for total in itertools.accumulate(steps)]
