import json
import math
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import transformers

from benchmarks import models, report
from benchmarks.application_jobs import Source
from benchmarks.arguments import names_among
from benchmarks.jobs import Inference, Training
from benchmarks.measure import Settings, agree, measure, speed
from benchmarks.sides import SIDES, Side
from benchmarks.tokens.report import markdown as tokens_markdown
from benchmarks.workloads import WORKLOADS, Scale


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


def test_a_peer_that_takes_too_long_is_dropped_and_its_scratch_folder_removed(tmp_path):
    script = tmp_path / "silent"
    answer_once = ["read request", """echo '{"value": {}}'""", "exec sleep 600"]
    script.write_text("\n".join(["#!/bin/sh", 'echo "$TORCHINDUCTOR_CACHE_DIR" >&2', *answer_once]))
    script.chmod(0o755)
    silent = Side("silent", "silent", SIDES["cpu"].make, peer=True, python=lambda: str(script))
    settings = Settings(1, 0, batch_scale=1, depth_scale=1, threads=1, timeout=300, peer_timeout=0.01)
    records = measure(WORKLOADS["add"], [SIDES["cpu"], silent], settings, tmp_path)
    assert records["silent"] == {"error": "not finished in 0.01 s", "timed_out": True}
    assert len(records["cpu"]["round_seconds"]) == 1
    cache = Path((tmp_path / "add.silent.log").read_text().strip())
    assert cache.name.startswith("bench-")
    assert not cache.exists()


def test_a_steps_inputs_depend_on_its_number_alone():
    def draw(number, seed):
        torch.manual_seed(seed)
        source = Source(number)
        return source.integer(0, 10**6), source.integers(0, 100, 5).tolist(), source.normal(3).tolist()

    assert draw(3, seed=0) == draw(3, seed=1) != draw(4, seed=0)


@pytest.mark.parametrize("name", ["lstm_lm", "gru_ragged", "char_gpt", "policy_gradient", "graph_net"])
def test_an_application_learns_the_same_whatever_the_global_seed(name):
    def train(seed):
        job = WORKLOADS[name].build(Scale())
        torch.manual_seed(seed)
        step = job.eager("cpu")
        return [step(*job.batch_at(0)) for _ in range(2)]

    before, after = train(seed=1)
    assert after < before
    assert train(seed=2) == pytest.approx([before, after], rel=1e-6)


def test_inductor_freezes_for_inference_only(monkeypatch):
    from torch._inductor import config

    monkeypatch.setattr(torch, "compile", lambda model, dynamic: model)
    model, batches = torch.nn.Linear(2, 2), [(torch.ones(1, 2),)]
    with config.patch(freezing=False):
        SIDES["inductor"].make(Inference(model, batches))
        assert config.freezing is True
        SIDES["inductor"].make(Training(model, batches, torch.optim.SGD, 0.1, lambda *batch: batch))
        assert config.freezing is False


def test_a_set_of_names_stands_for_its_members():
    assert names_among(["a", "b", "c"], {"last": ["b", "c"]})("c,a,last") == ["c", "a", "b"]


def test_tokens_are_timed_and_checked(tmp_path):
    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_attention_heads": 2, "num_hidden_layers": 1}
    config = transformers.LlamaConfig(vocab_size=9000, **sizes)
    transformers.LlamaForCausalLM(config).save_pretrained(tmp_path)
    options = ["--weights=int8", "--sides=ort", "--rounds=2", "--tokens=3", "--batch=2"]
    command = [sys.executable, "-m", "benchmarks.tokens", *options, "--model", tmp_path, "--out", tmp_path]
    subprocess.run(command, cwd=Path(__file__).parents[1], check=True)
    results = json.loads((tmp_path / "tokens.json").read_text())
    record = results["weights"]["int8"]["ort"]
    assert (results["format_version"], record["agrees"], record["usage"]["fallbacks"]) == (1, True, {})
    assert f"| int8 | ort | {1 / record['token_seconds']:.1f} |" in (tmp_path / "tokens.md").read_text()
    record["agrees"] = False
    assert "| int8 | ort | wrong result |" in tokens_markdown(results)


def test_command_writes_results_table_and_chart(tmp_path):
    options = ["--only", "mlp_sgd", "--sides", "ort", "--rounds", "2", "--round-seconds", "0"]
    command = [sys.executable, "-m", "benchmarks", *options, "--out", tmp_path]
    subprocess.run(command, cwd=Path(__file__).parents[1], check=True)
    results = json.loads((tmp_path / "results.json").read_text())
    record = results["workloads"]["mlp_sgd"]["sides"]["ort"]
    assert results["format_version"] == 2
    assert record["agrees"] is True
    assert record["usage"]["runs"] > record["usage_after_first_steps"]["runs"] > 0
    assert record["round_steps"] == [2, 2]
    baseline = results["workloads"]["mlp_sgd"]["sides"]["cpu"]
    assert record["memory_ratio"] == record["usage"]["peak_bytes"] / baseline["usage"]["peak_bytes"]
    ratio = f"{record['speed']['median']:.2f}x"
    assert ratio in (tmp_path / "results.md").read_text()
    assert ratio in (tmp_path / "results.svg").read_text()
