"""A seeded sample of every suite of `python -m torch_ort check`. `make conformance` runs them whole."""

import os
import subprocess
import sys

import pytest

from torch_ort.testing.conformance import results
from torch_ort.testing.conformance.case import SUITES

# Each has a seed of its own, and so draws other entries.
RUNS = {
    "deferred": "--seed 1 --fraction 0.06 --repeat 3",
    "immediate": "--seed 2 --fraction 0.06",
    "other_dtypes": "--seed 3 --fraction 0.01 --dtype float64,float16,bfloat16,int64,uint8,bool",
}


@pytest.mark.parametrize("name", RUNS)
def test_a_sample_of_every_suite_matches_cpu(name, tmp_path):
    check = [sys.executable, "-m", "torch_ort", "check", "--suite", "all", "--samples", "2", "--verbose"]
    done = subprocess.run(
        [*check, *RUNS[name].split(), "--json", tmp_path / "run.json", "--save", tmp_path],
        env={**os.environ, "TORCH_ORT_IMMEDIATE": str(int(name == "immediate"))},
        capture_output=True,
        text=True,
        timeout=900,
        check=False,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    found = results.load([tmp_path / "run.json"]).results
    assert {result.suite for result in found if result.cases} == set(SUITES)
    # Fallbacks are right too, so values alone would not show that the lowerings are in use.
    right = [result for result in found if result.status in results.RIGHT]
    assert sum(result.status in results.ON_ORT for result in right) >= 0.75 * len(right)
