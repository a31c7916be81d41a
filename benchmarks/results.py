"""The contents of results.json: reading each version of it, and joining several runs."""

import copy
import json
from collections.abc import Collection
from pathlib import Path
from typing import Any

from benchmarks.comparison import Record, costs
from benchmarks.sides import BASELINE

FORMAT_VERSION = 2

Results = dict[str, Any]


def is_valid(record: Record) -> bool:
    """Whether the side finished, and with no wrong result."""
    return "error" not in record and record["agrees"] is not False


def grouped_rows(results: Results) -> dict[str, list[Record]]:
    groups: dict[str, list[Record]] = {}
    for row in results["workloads"].values():
        groups.setdefault(row["group"], []).append(row)
    return groups


def load(path: Path) -> Results:
    try:
        return upgraded(json.loads(path.read_text()))
    except ValueError as error:
        raise ValueError(f"{path} cannot be read as results: {error}") from None


def upgraded(results: Results) -> Results:
    """The results in the current format."""
    version = results.get("format_version") if isinstance(results, dict) else None
    if version == FORMAT_VERSION:
        return results
    if version != 1:
        raise ValueError(f"the format version is {version}, and 1 to {FORMAT_VERSION} are known.")
    results = copy.deepcopy(results) | {"format_version": FORMAT_VERSION}
    for row in results["workloads"].values():
        row["traits"] = ["random"] if row["random"] else []
        for record in row["sides"].values():
            if "error" not in record:
                record |= costs(row["sides"][BASELINE], record)
    return results


def merged(runs: list[Results]) -> Results:
    """Every row and side of the runs. Of one measured twice, the later counts.

    A side's ratios are to the baseline that ran with it. The baseline shown is the one that ran with `ort`.
    """
    whole = copy.deepcopy(runs[0])
    for run in copy.deepcopy(runs[1:]):
        for name, (ours, theirs) in _conditions(whole, run).items():
            if ours != theirs:
                raise ValueError(f"Runs that differ in {name} cannot be joined: {ours} and {theirs}.")
        whole["sides"] |= run["sides"]
        for name, row in run["workloads"].items():
            earlier = whole["workloads"].get(name, {"sides": {}})["sides"]
            sides = earlier | row["sides"]
            if "ort" in earlier and "ort" not in row["sides"]:
                sides[BASELINE] = earlier[BASELINE]
            whole["workloads"][name] = row | {"sides": sides}
    return whole


def _conditions(first: Results, second: Results) -> dict[str, tuple[Any, Any]]:
    """What two runs must share. A side's title changes when what it runs does."""
    shared = {
        "machine": ["processor", "versions"],
        "settings": ["threads", "batch_scale", "depth_scale"],
        "sides": first["sides"].keys() & second["sides"].keys(),
    }
    return {key: (first[part][key], second[part][key]) for part, keys in shared.items() for key in keys}


def with_sides(results: Results, names: Collection[str]) -> Results:
    """Only the baseline and the named sides."""

    def kept(by_side: dict[str, Any]) -> dict[str, Any]:
        return {side: value for side, value in by_side.items() if side == BASELINE or side in names}

    rows = {name: row | {"sides": kept(row["sides"])} for name, row in results["workloads"].items()}
    return results | {"sides": kept(results["sides"]), "workloads": rows}
