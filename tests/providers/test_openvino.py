"""OpenVINO, as a plugin on Intel's CPUs and built in on others."""

import copy
import os

import pytest
import torch
import torch.nn.functional as F
from helpers import assert_matches_cpu
from provider_support import HEAVY, bert, bound, inferred, nodes, pair, sentences
from torch import nn

import torch_ort
from torch_ort.targets import model_cache

pytestmark = pytest.mark.openvino


@pytest.fixture
def fresh(openvino_library):
    return bound("openvino")


def spoilt(*shape):
    x = torch.randn(shape)
    x.view(-1)[[0, 77, -1]] = torch.tensor([torch.nan, torch.inf, -torch.inf])
    return x


class Hazards(nn.Conv2d):
    def forward(self, x):
        y = super().forward(x)
        results = [
            y.relu(),
            F.relu6(y),
            y.clamp(-1, 1),
            y.clamp(min=0.5),
            y.exp(),
            y.softmax(3),
            y.log_softmax(3),
        ]
        results += [torch.maximum(y, y.flip(0)), torch.minimum(y, y.flip(0)), y > 0, y >= 0, y.bool()]
        return torch.stack([result.float() for result in results])


def test_nan_is_kept_at_every_stage(fresh):
    model, moved = pair(Hazards(64, 80, 1), fresh)
    for _ in range(5):
        x = spoilt(2, 64, 3, 3)
        y, graphs = inferred(moved, fresh, x)
        torch.testing.assert_close(y, model(x), equal_nan=True, atol=1e-4, rtol=1e-4)
        assert nodes(graphs)[0].keys() >= {"Conv", "Clip", "Max", "Min", "Exp", "Softmax", "LogSoftmax"}
    assert graphs[0].frozen


@pytest.mark.parametrize(("gain", "guards"), [(1, 0), (1e15, 3)])
def test_guards_go_where_the_weights_rule_nan_out(fresh, gain, guards):
    layers = [layer for _ in range(7) for layer in (nn.Conv2d(16, 16, 3, padding=1), nn.ReLU())]
    with torch.no_grad():
        layers[8].weight *= gain * gain
    model, moved = pair(nn.Sequential(*layers[:2], nn.MaxPool2d(3, 2, 1), *layers[2:]), fresh)
    usual = torch.randn(2, 16, 6, 6)
    for x in [usual] * 4 + [spoilt(2, 16, 6, 6), usual * 1e9, usual]:
        (y, graphs), expected = inferred(moved, fresh, x), model(x)
        size = expected.nan_to_num(0, 0, 0).max().item()
        torch.testing.assert_close(y, expected, equal_nan=True, atol=1e-5 * size, rtol=0)
    (graph,) = graphs
    assert graph.frozen and [graph.provider_nodes[op] for op in ("Where", "Relu")] == [guards, 7 - guards]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: F.pad(F.pad(-x, (0, 1), value=2.0), (1, 0), value=-torch.inf),
        lambda x: x[0] @ -x[0] / 3,
        lambda x: F.scaled_dot_product_attention(*[x.repeat(2, 2, 1, 1)] * 3, x[:2, None, None, :3] > -9) + 1,
        lambda x: F.scaled_dot_product_attention(*[q := x.repeat(2, 3, 1, 1)] * 3).transpose(1, 2) * (q > 0),
        lambda x: (((q := x.repeat(2, 3, 1, 1)) @ q.mT).softmax(3) @ q).transpose(1, 2).masked_fill(q > 0, 0),
        lambda x: [(-x.abs() / 0).amax(1), (x.abs() / 0).amin(1), -x.amax(0)],
        lambda x: [(n := x.int() + 1_700_000_001) % 7, n.max(), n == n + 1],
    ],
)
def test_graphs_that_it_would_get_wrong_or_die_on(fresh, function):
    with torch_ort.testing.stage("fused"):
        assert_matches_cpu(function, torch.randn(3, 8), device=fresh)


@pytest.mark.parametrize("batch", [(2, 3), (4,)])
@pytest.mark.parametrize(
    "attend", [F.scaled_dot_product_attention, lambda q, k, v: (q @ k.mT / 9).softmax(-1) @ v]
)
def test_attention_reads_frozen_keys_and_values(fresh, batch, attend):
    def function(x, memory):
        return attend(x, memory, -x) + 1, attend(x, -x, memory) + 1, attend(x, x * x, memory.tanh()) + 1

    x, memory = torch.randn(2, *batch, 70, 24)
    moved = memory.to(fresh)
    with torch_ort.testing.stage("frozen"), torch_ort.capture(whole=False) as graphs:
        results = function(x.to(fresh), moved)
        torch.testing.assert_close([y.cpu() for y in results], function(x, memory), atol=1e-4, rtol=1e-4)
    assert graphs[0].frozen and "MatMul" not in nodes(graphs)[1]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (-x[0]).view(1, 6, 6).mean(1) + x[:, :6],
        lambda x: (-x).view(4, 6, 6, 1).sum(1) + 1,
        lambda x: (-x).view(4, 1, 6, 6).amax((1, 2), keepdim=True) * 2,
        lambda x: (-x).repeat(1, 60).mean(1) + 1,
    ],
)
def test_it_reduces_a_dim_that_was_split(fresh, function):
    with torch_ort.testing.stage("fused"), torch_ort.capture(whole=False) as graphs:
        assert_matches_cpu(function, torch.randn(4, 36), device=fresh)
    assert any(op.startswith("Reduce") for op in nodes(graphs)[0]) and "ReduceSum" not in nodes(graphs)[1]


def test_ops_on_scalars_do_not_cut_a_graph_up(fresh):
    def function(x, w):
        total = (x @ w).mean()
        scale = total.abs().log().tanh() + total.exp().reciprocal() + total.sin() * total.sign()
        return torch.where((x >= 0.25) | ~(total > 0), x * scale, x.clamp(-1, 1)) @ w

    with torch_ort.testing.stage("fused"), torch_ort.capture(whole=False) as graphs:
        assert_matches_cpu(function, torch.randn(3, 8), torch.randn(8, 8), device=fresh)
    assert graphs and not nodes(graphs)[1], nodes(graphs)[1]


def test_a_scalar_beside_frozen_weights_may_still_change(fresh):
    model, moved = pair(nn.Linear(128, 128), fresh)
    x = torch.randn(2, 128)
    for scale in [0.0] * 5 + [-0.0, 2.0, 0.0] * 4:
        with torch.no_grad():
            y = (1 / (moved(x.to(fresh)) * scale)).cpu()
        torch.testing.assert_close(y, 1 / (model(x) * scale), atol=0, rtol=1e-2)


def test_a_training_step_is_a_few_runs(fresh):
    model, tokens, losses = bert(), sentences(4)[0], []
    for device in (torch_ort.device(), fresh):
        moved = copy.deepcopy(model).to(device).train()
        optimizer = torch.optim.SGD(moved.parameters(), 0.05)
        torch.manual_seed(0)
        for _ in range(4):
            torch_ort.reset_stats()
            with torch_ort.capture(whole=False) as graphs:
                scores = moved(tokens.to(device)).pooler_output
                F.cross_entropy(scores, tokens[:, 0].to(device) % 64).backward()
                optimizer.step()
                optimizer.zero_grad()
        losses.append(scores.detach().cpu())
    torch.testing.assert_close(*losses, atol=1e-4, rtol=1e-4)
    assert torch_ort.stats().runs <= 4 and nodes(graphs)[1].keys().isdisjoint(HEAVY), nodes(graphs)[1]


@pytest.mark.filterwarnings("error:.*takes none of")
def test_sizes_that_vary_share_one_graph(fresh):
    model, moved = pair(bert(), fresh)
    for count in [2] * 4 + [3, 4, 5, 6, 2, 3, 7, 2]:
        tokens, mask = sentences(count)
        y, graphs = inferred(moved, fresh, tokens, mask)
        torch.testing.assert_close(y, model(tokens, mask)[0], atol=1e-4, rtol=1e-4)
    assert not any(graph.built for graph in graphs) and graphs[-1].frozen


def test_compiled_models_are_cached_and_other_weights_get_their_own(openvino_library, tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_ORT_CACHE", str(tmp_path))
    model, x = nn.Sequential(nn.Linear(128, 128), nn.Tanh()), torch.ones(2, 128)
    for _ in range(2):
        model[0].weight.data[5, 5] += 1
        _, moved = pair(model, device := bound("openvino"))
        for _ in range(5):
            y, graphs = inferred(moved, device, x)
        torch.testing.assert_close(y, model(x))
        assert graphs[0].frozen and list(tmp_path.glob("openvino/*.blob"))


def test_the_cache_keeps_to_its_limit_and_may_be_unwritable(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_ORT_CACHE", str(tmp_path))
    monkeypatch.setattr(model_cache, "MOST_BYTES", 25)
    folder = model_cache.folder_for("any")
    for age, name in enumerate("cab"):
        (folder / name).write_bytes(bytes(10))
        os.utime(folder / name, (age, age))
    assert sorted(os.listdir(model_cache.folder_for("any"))) == ["a", "b"]
    monkeypatch.setenv("TORCH_ORT_CACHE", str(folder / "a"))
    assert model_cache.folder_for("any") is None
