"""The target for GPUs, on the test provider with every op, 16-bit floats and a stream."""

import copy
import gc
import math

import pytest
import torch
import torch.nn.functional as F
from helpers import assert_matches_cpu
from provider_support import as_gpu, counted, counter, nodes
from torch import nn

import torch_ort
from torch_ort import _C, targets
from torch_ort.compiler import pipeline
from torch_ort.targets.cuda import Cuda
from torch_ort.testing import stage


@pytest.fixture(autouse=True)
def _no_race():
    with counted("races") as rises:
        yield
    assert rises == {"races": 0}


class Transformer(nn.Module):
    def __init__(self, width=128):
        super().__init__()
        layer = nn.TransformerEncoderLayer(width, 4, 4 * width, 0.1, "gelu", batch_first=True)
        self.layers = nn.Sequential(
            nn.Embedding(500, width),
            nn.TransformerEncoder(layer, 2, enable_nested_tensor=False),
            nn.Linear(width, 500),
        )

    def forward(self, tokens):
        return F.cross_entropy(self.layers(tokens).flatten(0, 1), tokens.flatten())


def trainer(model, device, half):
    optimizer = torch.optim.AdamW(model.to(device).parameters())

    def step(tokens):
        optimizer.zero_grad()
        with torch.autocast("ort", half):
            loss = model(tokens.to(device))
        loss.backward()
        optimizer.step()
        return loss.item()

    return step


@pytest.mark.parametrize(("half", "shape"), [(torch.bfloat16, (8, 64)), (torch.float16, (1, 16))])
def test_a_warm_step_moves_the_batch_up_and_the_loss_down(half, shape):
    device, tokens = as_gpu(), torch.randint(500, shape)
    gc.collect()
    torch.ort.empty_cache()
    before, others = counter("live_bytes"), torch.ort.memory_allocated(device)
    step = trainer(Transformer(), device, half)
    losses = [step(tokens) for _ in range(4)]
    torch_ort.reset_stats()
    torch.ort.reset_peak_memory_stats(device)
    counter("peak_bytes")
    with counted("bytes_to_device", "copies_to_device", "bytes_to_host", "streams") as moved:
        losses.append(step(tokens))
    counts = torch_ort.stats()
    assert losses == sorted(losses, reverse=True)
    assert counts.runs == 2 and not counts.cpu_nodes and not counts.fallbacks
    # The rest is scalars, such as the step's size and the random keys, and the flags of the index checks.
    assert 0 < moved["bytes_to_device"] - tokens.nbytes < 256 and moved["copies_to_device"] <= 6
    assert moved["bytes_to_host"] <= 24 and moved["streams"] == 0
    assert counter("peak_bytes") - before < 1.3 * (torch.ort.max_memory_allocated(device) - others)
    assert counter("live_bytes") - before < 1.3 * (torch.ort.memory_allocated(device) - others)


def test_it_trains_as_the_cpu_provider_does_with_the_same_dropout():
    model, tokens, losses = Transformer(32), torch.randint(500, (2, 9)), []
    for device in (torch_ort.device(), as_gpu()):
        step = trainer(copy.deepcopy(model), device, torch.float16)
        torch.manual_seed(1)
        losses.append([step(tokens) for _ in range(5)])
    assert losses[1] == pytest.approx(losses[0], rel=1e-3)


@pytest.mark.parametrize(
    "make", [lambda p: torch.optim.AdamW(p, amsgrad=True), lambda p: torch.optim.SGD(p, 0.1, 0.9)]
)
def test_an_optimizer_in_place_with_equal_scalars_that_then_differ(make):
    def run(device):
        torch.manual_seed(0)
        weights = [torch.randn(3, 4).to(device).requires_grad_() for _ in range(3)]
        optimizer = make([{"params": [weight]} for weight in weights])
        for step in range(12):
            optimizer.param_groups[step % 3]["lr"] *= 1 + (step > 4)
            for weight in weights:
                weight.grad = torch.randn(3, 4).to(device)
            optimizer.step()
        return [weight.detach().cpu() for weight in weights]

    torch.testing.assert_close(run(as_gpu()), run("cpu"))


@pytest.mark.parametrize(
    ("function", "in_place"),
    [
        (lambda x, y: x.mul_(y).add_(y), 1),
        (lambda x, y: x.add_(x.sum()), 1),
        (lambda x, y: x.copy_(y + x.t()), 1),
        (lambda x, y: (x.exp(), x.add_(y)), 0),
        (lambda x, y: (x.flatten().cumsum(0), x.add_(y)), 0),
        (lambda x, y: (x.clone(), x.add_(y)), 0),
        (lambda x, y: x.add_(x @ y), 0),
        (lambda x, y: x.add_(y[torch.tensor([2, 0, 1], device=y.device)]), 0),
    ],
)
def test_an_update_is_in_place_only_after_all_its_readers(function, in_place, monkeypatch):
    graphs = []
    monkeypatch.setattr(pipeline, "watchers", [lambda name, graph: graphs.append(graph)])
    with stage("fused"):
        assert_matches_cpu(lambda x, y: function(x, -y), *torch.randn(2, 3, 3), device=as_gpu())
    assert max(len(graph.in_place) for graph in graphs) == in_place


def test_a_run_returns_at_once_and_whatever_looks_waits():
    device = as_gpu()
    x = torch.ones(4, device=device)
    for look in (torch.Tensor.tolist, lambda x: torch.ort.synchronize(x.device), torch.Tensor.data_ptr):
        (x + 1).tolist()
        with counted("waits") as running:
            x = x + 1
            _C.flush_own(1, "test")
        with counted("waits") as looking:
            look(x)
        assert looking["waits"] and not running["waits"]
    # Its block is freed while a run may read it, and taken at once for an upload.
    y = torch.ones(4).to(device) * 2
    _C.flush_own(1, "test")
    assert (torch.zeros(4).to(device) + y + x).tolist() == [6] * 4


def test_instances_that_share_a_memory_wait_for_each_other():
    x = torch.ones(4, device=as_gpu()) + 1
    _C.flush_own(1, "test")
    torch_ort.set_device(1, "TestExecutionProvider", {"quiet": 1})
    assert (x + x).tolist() == [4] * 4


def test_a_graph_that_is_folded_away_needs_no_stream():
    x = torch.arange(-2, 3).to(as_gpu())
    with torch_ort.capture() as graphs, stage("frozen"):
        y = x.relu().neg()
    assert y.tolist() == [0, 0, 0, -1, -2] and not nodes(graphs)[0]


def hidden_row():
    mask = torch.randn(2, 1, 5, 5)
    mask[0, 0, 3], mask[1, 0, :, 1] = -math.inf, -math.inf
    return mask


def heads(count=4, length=5):
    return torch.randn(2, count, length, 8)


def attend(*args, **options):
    return F.scaled_dot_product_attention(*args, enable_gqa=True, **options)


def written_out(q, k, v, mask):
    return (q @ k.mT * 0.3 + mask).softmax(-1) @ v


def llama_norm(x, weight):
    wide = x.float()
    return weight * (wide * (wide.pow(2).mean(-1, keepdim=True) + 1e-6).rsqrt()).to(x.dtype)


FUSED = [
    ("MultiHeadAttention", attend, lambda: [heads(), heads(2), heads(2)]),
    ("MultiHeadAttention", attend, lambda: [heads(), heads(), heads(), hidden_row()]),
    ("MultiHeadAttention", lambda *x: attend(*x, is_causal=True), lambda: [heads(), heads(), heads()]),
    ("MatMul", lambda *x: attend(*x, is_causal=True), lambda: [heads(4, 3), heads(), heads()]),
    ("LayerNormalization", lambda x, w: F.layer_norm(x, [8], w), lambda: [heads(), torch.randn(8)]),
    ("SimplifiedLayerNormalization", lambda x, w: F.rms_norm(x, [8], w), lambda: [heads(), torch.randn(8)]),
    ("SimplifiedLayerNormalization", llama_norm, lambda: [heads(), torch.randn(8)]),
    ("Gemm", F.linear, lambda: [heads(), torch.randn(3, 8)]),
]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize(("op", "function", "make"), FUSED)
def test_whole_ops_reach_the_providers_kernels(op, function, make, dtype):
    close = dict.fromkeys(["rtol", "atol"], max(4 * torch.finfo(dtype).eps, 1e-5))
    with torch_ort.capture() as graphs, stage("fused"):
        args = [x.to(dtype) for x in make()]
        assert_matches_cpu(lambda x, *rest: function(-x, *rest), *args, device=as_gpu(), **close)
    taken, left = nodes(graphs)
    assert taken[op] and not left
    assert op != "Gemm" or not taken["Cast"]


def test_attention_that_is_written_out_is_fused_too():
    with torch_ort.capture() as graphs, stage("fused"):
        assert_matches_cpu(written_out, heads(), heads(), heads(), torch.randn(5, 5), device=as_gpu())
    assert nodes(graphs)[0]["MultiHeadAttention"] == 1


def peak_and_result(function, *args):
    torch.ort.empty_cache()
    before = counter("live_bytes")
    counter("peak_bytes")
    with stage("fused"):
        result = function(*args)
    return counter("peak_bytes") - before, result


def test_a_large_mask_is_drawn_in_pieces_with_the_same_numbers():
    masks = []
    for device in (torch_ort.device(), as_gpu()):
        torch.manual_seed(0)
        peak, mask = peak_and_result(lambda x: F.dropout(x + 1) > 0, torch.zeros(1025, 1027).to(device))
        masks.append(mask.cpu())
    assert masks[0].equal(masks[1]) and peak < 18 * mask.numel()


@pytest.mark.parametrize("mask", [None, (1, 16, 1, 256), (256, 256)])
def test_long_attention_is_trained_a_few_heads_at_a_time(mask):
    def gradients(query, key, value, mask):
        leaves = [x.requires_grad_() for x in (query, key, value)]
        return torch.autograd.grad(attend(*leaves, mask, is_causal=mask is None).square().sum(), leaves)

    args = [torch.randn(1, n, 256, 4) for n in (16, 8, 8)] + [mask and torch.randn(mask)]
    device = as_gpu()
    peak, results = peak_and_result(gradients, *[x if x is None else x.to(device) for x in args])
    torch.testing.assert_close([x.cpu() for x in results], list(gradients(*args)), atol=1e-4, rtol=1e-4)
    assert peak < 4 * 16 * 256 * 256  # One copy of all the scores.


@pytest.mark.parametrize("shape", [(3_000_001,), (5000, 3), (2, 1024, 70)])
def test_a_long_sum_stays_accurate_in_float32(shape):
    x = torch.full(shape, 0.1)
    with torch_ort.capture() as graphs:
        sums = [x.to(as_gpu()).sum(dims).cpu() for dims in (None, 0)]
    torch.testing.assert_close(sums, [x.double().sum(dims).float() for dims in (None, 0)], rtol=2e-5, atol=0)
    assert not nodes(graphs)[0]["Cast"]


@pytest.fixture
def as_cuda():
    device = as_gpu()
    provider = _C.provider_of(device.index)
    provider.target = Cuda(provider)
    yield device
    torch.set_float32_matmul_precision("highest")
    torch.backends.cudnn.allow_tf32 = True


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        (lambda: None, [False, False]),
        (lambda: torch.set_float32_matmul_precision("high"), [True, True]),
        (lambda: setattr(torch.backends.cuda.matmul, "allow_tf32", True), [True, True]),
        (
            lambda: (
                torch.set_float32_matmul_precision("high"),
                setattr(torch.backends.cudnn, "allow_tf32", False),
            ),
            [True, False],
        ),
    ],
)
def test_tf32_follows_pytorch(as_cuda, setting, expected, monkeypatch):
    given, options_for = [], Cuda.options_for
    monkeypatch.setattr(Cuda, "options_for", lambda *args: given.append(options_for(*args)) or given[-1])
    x = torch.ones(1, 1, 2, 2).to(as_cuda)
    setting()
    (x[0, 0] @ x[0, 0]).cpu(), F.conv2d(x, x).cpu()
    assert [options == {"use_tf32": "1"} for options in given] == expected
    assert targets.default_options("CUDAExecutionProvider") == {"use_tf32": "0"}


def test_the_extremes_of_int64_need_no_more_than_a_double(as_cuda):
    x = torch.tensor([[2**62 + 1, 2**62, -(2**63)], [-5, -(2**32), 3], [2**63 - 1, 2**63 - 2, -(2**62) - 1]])
    with torch_ort.capture() as graphs:
        assert_matches_cpu(lambda x: (x.amax(1), x.amin(0), x.max(), (-x).amin(1, True)), x, device=as_cuda)
    assert nodes(graphs)[0]["ReduceMax"] == 4
