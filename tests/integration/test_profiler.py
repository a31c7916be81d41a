import json

import pytest
import torch
from networks import mlp, train
from torch.profiler import ProfilerActivity, profile

import torch_ort

ACTIVITIES = [None, [ProfilerActivity.CPU], [ProfilerActivity.CPU, ProfilerActivity.PrivateUse1]]


@pytest.mark.parametrize("activities", ACTIVITIES)
def test_table_has_the_runs_and_their_ops(activities, capfd):
    model = mlp().to("ort")
    train(model)
    with profile(activities=activities, record_shapes=True) as profiler:
        train(model)
    table = profiler.key_averages().table(sort_by="self_cpu_time_total", row_limit=-1)
    assert {"ort::run", "ort::run/aten::addmm", "aten::linear"} <= set(table.split())
    assert "PrivateUse1" not in capfd.readouterr().err


def test_chrome_trace_has_each_op_inside_its_run(device, tmp_path):
    x = torch.ones(4, 4).to(device)
    torch.ort.synchronize(device)
    with profile() as profiler:
        assert (x @ x).relu().tolist() == [[4] * 4] * 4
    profiler.export_chrome_trace(str(tmp_path / "trace.json"))
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    runs = [event for event in events if event.get("name") == "ort::run"]
    ops = [event for event in events if event.get("name", "").startswith("ort::run/")]
    assert [op["name"] for op in ops] == ["ort::run/aten::mm", "ort::run/aten::relu"]
    for op in ops:
        assert any(run["ts"] <= op["ts"] <= run["ts"] + run["dur"] for run in runs)


def test_profiling_does_not_change_what_runs():
    def runs():
        torch_ort.reset_stats()
        train(model)
        return torch_ort.stats().runs

    model = mlp().to("ort")
    train(model, steps=12)
    for _ in range(4):
        expected = runs()
    with profile():
        assert runs() == expected


def test_each_op_of_a_fused_graph_has_its_time(device):
    x = torch.ones(300, 300, device=device)
    with torch_ort.testing.stage("fused"), profile() as profiler:
        torch.ort.synchronize(device)
        ((x @ x)[0].cumsum(0).sin() * 2).tolist()
    run = max((event for event in profiler.events() if event.name == "ort::run"), key=lambda e: e.cpu_time)
    ops = {op for event in run.cpu_children if event.cpu_time > 0 for op in event.name[9:].split("+")}
    assert {"aten::mm", "aten::cumsum", "aten::sin", "aten::mul.Tensor"} <= ops
    assert sum(event.cpu_time for event in run.cpu_children) < run.cpu_time


def test_ops_that_share_a_kernel_share_a_row():
    x = torch.ones(8, device="ort")
    with torch_ort.testing.stage("fused"), profile() as profiler:
        torch.ort.synchronize()
        (x.exp() + x).tolist()
    assert "ort::run/aten::add.Tensor+aten::exp" in {event.key for event in profiler.key_averages()}


def test_a_profiler_of_all_threads_still_names_the_ops():
    config = torch.profiler._ExperimentalConfig(profile_all_threads=True)
    with torch_ort.testing.stage("fused"), profile(experimental_config=config) as profiler:
        (torch.ones(8, device="ort").exp() + 1).tolist()
    assert "ort::run/aten::exp" in {event.key for event in profiler.key_averages()}
