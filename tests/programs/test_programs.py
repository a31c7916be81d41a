import pytest
import torch
from helpers import run_python

import torch_ort
from torch_ort.compiler import pipeline

from .check import check
from .compare import difference, renewed
from .generate import programs
from .oracle import expectations
from .program import Program, Setting

SEEDS, SEEDS_PER_TEST = 400, 50


@pytest.mark.parametrize("first", range(0, SEEDS, SEEDS_PER_TEST))
def test_random_programs_match_cpu(first, test_provider):
    devices = {"cpu": torch_ort.device(), "test": test_provider}
    reports = [report for seed in range(first, first + SEEDS_PER_TEST) if (report := check(seed, devices))]
    assert not reports, "\n".join(reports)


def test_a_wrong_kernel_is_found_and_shrunk_to_a_script(test_provider):
    fault = {"quiet": "1", "wrong_result": "Relu"}
    torch_ort.set_device(1, "TestExecutionProvider", fault)
    report = next(filter(None, (check(seed, {"test": test_provider}) for seed in range(50))))
    assert "relu" in report
    assert report.count(" = ") <= 6, report
    sabotage = "device = bind('test'); import torch_ort; torch_ort.set_device(1, 'TestExecutionProvider', {})"
    script = report.replace("print(", f"{sabotage.format(fault)}\nprint(").replace(
        "program, bind('test')", "program, device"
    )
    assert run_python(script).stdout.strip() in report.splitlines()[0]


def test_a_slight_fault_of_frozen_programs_is_found(monkeypatch, test_provider):
    def freeze_wrongly(name, graph):
        if name == "legalize" and graph.frozen:
            for node in graph.each("Gemm"):
                node.attrs["alpha"] = 1 + 2**-20

    monkeypatch.setattr(pipeline, "watchers", [freeze_wrongly])
    device = renewed(test_provider)
    report = next(filter(None, (check(seed, {"test": device}) for seed in range(10))))
    renewed(device)
    assert "test provider, run 3," in report


def test_most_elements_must_be_equal():
    shares = []
    for seed in range(40):
        for results in expectations(next(programs(seed)).function()):
            slacks = [x.slack for x in results.values() if x.value.numel()]
            shares += [1 if slack is None else (slack == 0).float().mean().item() for slack in slacks]
    assert sum(shares) / len(shares) > 0.75


@pytest.mark.parametrize(
    ("expression", "right", "wrong"),
    [
        ("t([0.5, 2.0]) @ t([3.0, -0.75])", -0.0, 1e-30),
        ("t([0.1, 0.2]).sum()", 0.3000001, 0.30001),
        ("t([1e9, 0.0]).sum() + 0", 1e9 + 64, float("inf")),
        ("t([inf, 1.0]).sum()", float("inf"), float("nan")),
        ("t(nan).relu()", float("nan"), 0.0),
        ("t(0.0).neg()", -0.0, 0.0),
        ("t(1.0).exp()", 2.718282, 2.7183),
        ("t(-inf).exp()", 0.0, 1e-45),
        ("t([nan, 2.5]).int()[0]", 7, None),
        ("t([nan, 2.5]).int()[1]", 2, 3),
        ("t([0.1, 0.9]).sum().floor()", 0.0, None),
        ("t(nan).neg().view(torch.int32)", 7, None),
    ],
)
def test_only_what_is_open_may_differ(expression, right, wrong):
    program = Program(("t = torch.tensor",), (f"y = {expression}",), ("y",), (Setting(1, 1, 1.0, 1),), ())
    expected = expectations(program.function())[0]["y"]
    assert difference(torch.tensor(right, dtype=expected.value.dtype), expected) is None
    assert wrong is None or difference(torch.tensor(wrong, dtype=expected.value.dtype), expected)
