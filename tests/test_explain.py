"""`explain()` names the lines that lose time."""

import copy
import itertools
import linecache
import random
from types import SimpleNamespace

import pytest
import torch
from torch import nn

import torch_ort
from torch_ort.costs import Cause, Charge, charges

pytestmark = pytest.mark.filterwarnings("ignore:.*falls back")
ACTIVATIONS = [torch.tanh, torch.sin, torch.cos, torch.sigmoid, torch.relu]


def marks(report, *causes):
    """The comment at the end of each line that is charged, in order."""
    sources = [
        (cost, linecache.getline(cost.file, cost.line).strip())
        for cost in report.costs
        if cost.cause in causes
    ]
    return [(cost.cause, source.partition("# ")[2]) for cost, source in sources]


def watched(step, warm=12, steps=12):
    for _ in range(warm):
        step()
    with torch_ort.explain() as report:
        for _ in range(steps):
            step()
    return report


def test_three_causes_are_named_with_their_lines():
    model, x, choices = nn.Linear(8, 8).to("ort"), torch.ones(4, 8, device="ort"), random.Random(0)
    optimizer, matrix = torch.optim.SGD(model.parameters(), lr=0.001), torch.eye(9, device="ort")

    def step():
        torch.linalg.eigvalsh(matrix)  # falls
        h = model(x)
        for _ in range(3):
            h.detach().sum().item()  # reads
        for _ in range(40):
            h = choices.choice(ACTIVATIONS)(h)  # changes
        optimizer.zero_grad()
        h.square().mean().backward()
        optimizer.step()

    report = watched(step)
    found = [mark for mark in marks(report, "flush", "fallback", "changing ops") if mark[1]]
    assert set(found) == {("flush", "reads"), ("fallback", "falls"), ("changing ops", "changes")}
    assert [cost.milliseconds for cost in report.costs] == sorted(c.milliseconds for c in report.costs)[::-1]
    assert 0 < sum(cost.milliseconds for cost in report.costs) < report.milliseconds
    read = next(cost for cost in report.costs if cost.detail == "item" and cost.count == 12 * 3)
    assert read.file == __file__ and "read it once" in str(report)


def test_what_each_cause_is_charged():
    def span(kind, parent, milliseconds, line=-1, name="", ops=()):
        return SimpleNamespace(
            kind=kind, parent=parent, milliseconds=milliseconds, line=line, name=name, ops=ops
        )

    spans = []
    for step in range(6):
        at = len(spans)
        spans += [span("fallback", -1, 3, line=1, name="svd"), span("flush", at, 1, ops=[(0, 0)])]
        spans += [span("flush", -1, 0.5, line=3, name="item", ops=[(0, 0), (2, step)])]
        spans += [span("watching", at + 2, 100), span("run", at + 2, 100), span("unfused", at + 2, 2)]
    assert charges(spans, first=0) == {
        Charge(1, Cause.FALLBACK, "svd"): (24, 6),
        Charge(3, Cause.FLUSH, "item"): (pytest.approx(3.15), 6),
        Charge(3, Cause.WARM_UP): (2, 1),
        Charge(2, Cause.CHANGING_OPS): (10, 5),
    }


def test_work_that_a_read_waits_for_is_no_cost():
    x = torch.ones(1024, 1024, device="ort")
    report = watched(lambda: (x @ x @ x).sum().item(), warm=3, steps=3)
    assert [(cost.cause, cost.count) for cost in report.costs] == [("flush", 3)]


def test_the_first_steps_of_a_steady_loop_blame_no_line(device):
    model = nn.Sequential(nn.Linear(7, 9), nn.Softplus(), nn.Linear(9, 3)).to(device)
    optimizer = torch.optim.AdamW(model.parameters())

    def step():
        optimizer.zero_grad()
        model(torch.ones(5, 7, device=device)).std().backward()
        optimizer.step()

    causes = {cost.cause for cost in watched(step, warm=0).costs}
    assert "warm-up" in causes and "changing ops" not in causes


def test_an_argument_that_keeps_changing_is_blamed():
    x, epsilons = torch.ones(4, 6, device="ort"), iter(range(1, 100))

    def step():
        y = x * 2
        y = nn.functional.layer_norm(y, [6], eps=next(epsilons) / 977)  # eps
        (y + 1).sum().item()

    assert marks(watched(step, warm=0), "changing ops") == [("changing ops", "eps")]


def test_branches_that_are_taken_at_random_are_blamed():
    x, choices = torch.ones(4, 6, device="ort"), random.Random(0)

    def step():
        y = x * 2
        for _ in range(30):
            if choices.random() < 0.5:  # noqa: SIM108
                y = y.atan()  # one
            else:
                y = y.erf()  # other
        (y + 1).sum().item()

    assert {mark for _, mark in marks(watched(step), "changing ops")} == {"one", "other"}


def test_a_rebuild_for_another_layout_names_its_line():
    x, orders = torch.ones(2, 3, 4, 5, 6, device="ort"), itertools.permutations(range(5))

    def step():
        y = x.permute(next(orders)).cumprod(0)  # multiplies
        y.cpu()

    assert marks(watched(step, warm=0), "rebuild") == [("rebuild", "multiplies")]


def test_a_fallback_in_a_backward_pass_is_charged_to_its_forward_line():
    x = torch.ones(8, device="ort", requires_grad=True)

    def step():
        y = torch.view_as_real(torch.fft.rfft(x))  # transforms
        y.sum().backward()

    report = watched(step, warm=0, steps=2)
    assert {mark for _, mark in marks(report, "fallback")} == {"transforms"}
    assert sum(c.count for c in report.costs if c.cause == "fallback") == report.fallbacks.total() > 2


def test_a_line_that_calls_a_library_names_the_place_in_it():
    x = torch.ones(3, device="ort")
    with torch_ort.explain() as outer, torch_ort.explain() as inner:
        copy.deepcopy([x + 1])[0].tolist()
        sorted(map(float, [x.sum()]))
        random.Random(0).choices([1], cum_weights=[x.sum()])
    assert any("random.py" in cost.within and cost.file == __file__ for cost in inner.costs)
    assert outer.costs == inner.costs


def test_an_interrupted_loop_keeps_its_ranking():
    with pytest.raises(KeyboardInterrupt), torch_ort.explain() as report:
        torch.linalg.eigvalsh(torch.eye(2, device="ort"))  # falls
        raise KeyboardInterrupt
    assert marks(report, "fallback") == [("fallback", "falls")] and report.fallbacks.total() == 1
