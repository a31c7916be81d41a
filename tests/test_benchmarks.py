import json
import math
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from benchmarks import models, report
from benchmarks.measure import Settings, agree, measure, speed
from benchmarks.sides import SIDES, Side
from benchmarks.workloads import WORKLOADS


@pytest.mark.parametrize(
    ("actual", "expected", "verdict"),
    [
        ([[100.1, 0.1]], [[100.0, 0.0]], True),
        ([[1.0], [1.01]], [[1.0], [1.0]], False),
        ([[math.nan]], [[1.0]], False),
        ([[1.0]], [[1.0, 1.0]], False),
        ([[50000]], [[50000]], True),
        ([[50001]], [[50000]], False),
    ],
)
def test_agreement(actual, expected, verdict):
    assert agree(actual, expected) is verdict


def test_speed_pairs_the_rounds():
    assert speed([2, 20, 3], [1, 10, 1]) == {"median": 2, "low": 2, "high": 3}


def test_a_mean_needs_a_right_result_in_every_row():
    def row(median, agrees=True):
        return {"sides": {"ort": {"agrees": agrees, "speed": {"median": median}}}}

    assert report.geometric_mean([row(1), row(4, agrees=None)], "ort") == pytest.approx(2)
    for other in row(4, agrees=False), {"sides": {}}, {"sides": {"ort": {"error": "crashed"}}}:
        assert report.geometric_mean([row(1), other], "ort") is None


@pytest.mark.parametrize(
    ("build", "count"), [(models.resnet18, 11_689_512), (models.mobilenet_v2, 3_504_872)]
)
def test_vision_models_have_their_published_size_and_see_their_input(build, count):
    torch.manual_seed(0)
    model = build(1).eval()
    assert sum(parameter.numel() for parameter in model.parameters()) == count
    with torch.no_grad():
        first, second = model(torch.randn(2, 3, 224, 224)).tolist()
    assert not agree([first], [second])


def test_a_side_that_dies_leaves_the_others_measured(tmp_path):
    dying = Side("dying", "dying", SIDES["cpu"].make, python=lambda: "false")
    settings = Settings(rounds=2, round_seconds=0, batch_scale=1, depth_scale=1, threads=1, timeout=300)
    records = measure(WORKLOADS["add"], [SIDES["cpu"], dying], settings, tmp_path)
    assert records["dying"] == {"error": "exit status 1"}
    assert len(records["cpu"]["round_seconds"]) == 2


def test_command_writes_results_table_and_chart(tmp_path):
    options = ["--only", "mlp_sgd", "--sides", "ort", "--rounds", "2", "--round-seconds", "0"]
    command = [sys.executable, "-m", "benchmarks", *options, "--out", tmp_path]
    subprocess.run(command, cwd=Path(__file__).parents[1], check=True)
    results = json.loads((tmp_path / "results.json").read_text())
    record = results["workloads"]["mlp_sgd"]["sides"]["ort"]
    assert results["format_version"] == 1
    assert record["agrees"] is True
    assert record["usage"]["runs"] > record["usage_after_first_steps"]["runs"] > 0
    ratio = f"{record['speed']['median']:.2f}x"
    assert ratio in (tmp_path / "results.md").read_text()
    assert ratio in (tmp_path / "results.svg").read_text()
