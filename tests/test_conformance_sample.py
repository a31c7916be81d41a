"""A seeded sample of every suite of `python -m torch_ort check`. `make conformance` runs them whole."""

import os
import subprocess
import sys

import pytest

from torch_ort.testing import STAGES
from torch_ort.testing.conformance import results
from torch_ort.testing.conformance.case import SUITES

# Each has a seed of its own, and so draws other entries.
RUNS = {
    "deferred": "--seed 1 --fraction 0.06 --repeat 3",
    "immediate": "--seed 2 --fraction 0.06",
    "other_dtypes": "--seed 3 --fraction 0.01 --dtype float64,float16,bfloat16,int64,uint8,bool",
}
# For the share of entries with no fallback. Each is within a point of what its run measures.
FLOORS = {"deferred": 0.895, "immediate": 0.875, "other_dtypes": 0.915, "every_op": 0.865}


def check(folder, arguments, immediate=False):
    command = [sys.executable, "-m", "torch_ort", "check", "--jobs", "2", "--verbose", *arguments.split()]
    done = subprocess.run(
        [*command, "--json", folder / "run.json", "--save", folder],
        env={**os.environ, "TORCH_ORT_IMMEDIATE": str(int(immediate))},
        capture_output=True,
        text=True,
        timeout=900,
        check=False,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return results.load([folder / "run.json"]).results


def share_on_ort(found):
    """Fallbacks are right too, so values alone would not show that the lowerings are in use."""
    compared = [result for result in found if result.status != results.Status.LEFT_OUT]
    return sum(result.status in results.ON_ORT for result in compared) / len(compared)


@pytest.mark.parametrize("name", RUNS)
def test_a_sample_of_every_suite_matches_cpu(name, tmp_path):
    found = check(tmp_path, f"--suite all --samples 2 {RUNS[name]}", immediate=name == "immediate")
    assert {result.suite for result in found if result.cases} == set(SUITES)
    for stage in STAGES[: 1 if name == "immediate" else None]:
        # Few invalid inputs get as far as a graph, and an op in place may leave nothing to freeze.
        assert {r.suite for r in found if r.runs.get(stage)} >= set(SUITES) - {"errors", "inplace"}
    assert share_on_ort(found) >= FLOORS[name]


def test_every_op_matches_cpu_and_few_fall_back(tmp_path):
    assert share_on_ort(check(tmp_path, "--suite forward --samples 2")) >= FLOORS["every_op"]
