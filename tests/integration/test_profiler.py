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
