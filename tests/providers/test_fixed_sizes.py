"""Providers that take only graphs whose sizes are known, and those that take little."""

import warnings

import pytest
import torch
from provider_support import HEAVY, bert, bound, conv_net, images, inferred, nodes, pair, sentences
from torch import nn

import torch_ort


def mlp(device):
    return pair(nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 4)), device)


def reports(caught):
    return [str(warning.message) for warning in caught if " takes " in str(warning.message)]


@pytest.mark.parametrize("options", [{}, {"all_ops": 1, "stream": 1}])
def test_they_get_fixed_sizes_at_every_stage(options):
    device = bound(fixed_sizes=1, **options)
    model, moved = mlp(device)
    for rows in [3] * 5 + [7] * 5 + [3]:
        x = torch.randn(rows, 8)
        y, graphs = inferred(moved, device, x)
        torch.testing.assert_close(y, model(x))
        assert nodes(graphs)[0]["Gemm"] == 2
    assert len(graphs) == 1 and not graphs[0].built


def test_ever_new_sizes_stop_costing_sessions_and_steady_ones_get_their_own():
    device = bound(fixed_sizes=1)
    model, moved = mlp(device)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for rows in range(2, 200):
            if rows == 150:
                torch_ort.reset_stats()
            x = torch.randn(rows, 8)
            torch.testing.assert_close(inferred(moved, device, x)[0], model(x))
    assert torch_ort.stats().sessions_created == 0
    (report,) = reports(caught)
    assert "TestExecutionProvider takes none" in report and "needs fixed sizes" in report
    runs = [inferred(moved, device, x) for _ in range(20)]
    assert [nodes(graphs)[0]["Gemm"] for _, graphs in (runs[0], runs[-1])] == [0, 2]
    torch.testing.assert_close(runs[-1][0], model(x))


@pytest.mark.parametrize(
    ("work", "words"),
    [
        (lambda x: x @ x + x, None),
        (lambda x: (x @ x).sin().cos().tanh().exp(), None),
        (lambda x: torch.conv1d(x[None], x[..., None]), "none of a graph's products.*Conv.*declined"),
        (lambda x: x.double() @ x.double(), "not known to compute torch.float64"),
        (lambda x: x.sin().cos().tanh().exp().log().neg().abs().sqrt(), "none of the nodes so far"),
    ],
)
def test_a_provider_that_takes_little_is_reported_once(work, words):
    x = torch.ones(3, 3).to(bound())
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(4):
            work(x).cpu()
    assert len(reports(caught)) == bool(words)
    if words:
        with pytest.warns(match=words):
            warnings.warn(reports(caught)[0], stacklevel=1)


# This comes first, as a chip that has been named holds for the rest of the process.
def test_what_qnn_claims_and_cannot_compile_runs_on_the_cpu_provider():
    x, weight, device = torch.randn(1, 2, 4, 4, 4), torch.randn(3, 2, 2, 2, 2), bound("qnn")
    with pytest.warns(match="Conv, as it could not compile them"):
        y = torch.conv3d(x.to(device), weight.to(device)).cpu()
    torch.testing.assert_close(y, torch.conv3d(x, weight))


# With no chip named, the backend's simulator computes in float32. 57 is a Snapdragon 8 Gen 3.
@pytest.mark.parametrize("options", [{}, {"soc_model": 57}])
@pytest.mark.parametrize(("make", "inputs", "count"), [(conv_net, images, 4), (bert, sentences, 17)])
def test_qnn_runs_the_products_and_convolutions(make, inputs, count, options):
    device = bound("qnn", **options)
    model, moved = pair(make(), device)
    for batch in [2] * 5 + [3] * 3:
        x = inputs(batch)
        y, graphs = inferred(moved, device, *x)
        expected, (taken, left) = inferred(model, "cpu", *x)[0], nodes(graphs)
        assert (y - expected).abs().max() < 4 * torch.finfo(torch.float16).eps * expected.abs().max()
        assert [sum(side[op] for op in HEAVY) for side in (taken, left)] == [count, 0]


def test_qnn_is_kept_from_what_needs_more_than_its_range():
    x = torch.tensor([[torch.nan, -torch.inf, 1e20, 1e-20]])
    moved = x.to(bound("qnn", soc_model=57))
    for _ in range(3):
        torch.testing.assert_close((moved.relu() * 2 / moved).cpu(), x.relu() * 2 / x, equal_nan=True)
