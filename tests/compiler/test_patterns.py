"""Each pattern: the graph that it leaves, special values, and near misses that must not match."""

import math
import re

import pytest
import torch
import torch.nn.functional as F
from helpers import ROOT, run_python
from watching import SPECIAL, compiled, fresh_device, on_test_provider

import torch_ort
from torch_ort.testing import stage

HALVES = [torch.float16, torch.bfloat16]
EXACT = {"atol": 0, "rtol": 0}


@pytest.fixture(params=[fresh_device, on_test_provider])
def target(request):
    """One that takes the new primitive, and one that expands it again."""
    return request.param()


def spiked(*shape, special):
    x = torch.randn(shape)
    x.view(-1)[[1, x.numel() // 2]] = special
    return x


def rms_norm(x, weight, dim=-1, eps=1e-6):
    wide = x.float()
    return weight * (wide * torch.rsqrt(wide.pow(2).mean(dim, keepdim=True) + eps)).to(x.dtype)


@pytest.mark.parametrize(
    "norm",
    [
        rms_norm,
        lambda x, w: F.rms_norm(x, w.shape, w),
        lambda x, w: torch.rsqrt(1e-5 + (x * x).mean(-1, keepdim=True)) * x * w,
        lambda x, w: rms_norm(x.unsqueeze(-2).transpose(0, 1), w),
    ],
)
@pytest.mark.parametrize("shape", [(2, 3, 300), (1, 1, 5), (16, 16)])
def test_rms_norm(norm, shape, target):
    passes = compiled(norm, torch.randn(shape), torch.randn(shape[-1]), device=target)
    assert passes.before("widen").ops.keys() <= {"RmsNorm", "Transpose", "Reshape"}


@pytest.mark.parametrize(
    "view", [lambda y: y, lambda y: y.unflatten(2, (2, 4)).transpose(1, 2), lambda y: y[..., 4:]]
)
def test_rms_norm_of_a_view(view):
    passes = compiled(lambda x, w: rms_norm(view(x @ w), 2), torch.randn(2, 3, 8), torch.randn(8, 8))
    assert passes[-1].ops["RMSNorm"] == 1


@pytest.mark.parametrize("at", ["fused", "frozen"])
@pytest.mark.parametrize("special", [*SPECIAL, 2e19])
def test_rms_norm_of_special_values(special, at):
    x = spiked(4, 40, special=special)
    x[3] = 0
    for eps in (1e-6, 0.0):
        passes = compiled(
            lambda x, w, eps=eps: rms_norm(x, w, eps=eps), x, spiked(40, special=special), at=at
        )
        assert passes[-1].ops == {"RMSNorm": 1}


@pytest.mark.parametrize("dtype", HALVES)
def test_rms_norm_rounds_before_its_weight(dtype, target):
    x, weight = torch.randint(-9, 9, (6, 32)).to(dtype), torch.randn(32).to(dtype)
    assert compiled(rms_norm, x, weight, device=target, **EXACT).before("widen").ops.keys() == {
        "Cast",
        "RmsNorm",
    }


def test_rms_norm_gives_what_its_backward_pass_needs():
    def step(x, weight):
        y = rms_norm(x.requires_grad_(), weight.requires_grad_())
        return y, torch.autograd.grad((y * y).sum(), (x, weight))

    passes = compiled(step, torch.randn(3, 8), torch.randn(8), atol=1e-4, rtol=1e-4)
    assert passes.change("rms_norm")["RmsNorm"] == 1 and passes.change("rms_norm_weight") == {"Mul": -1}


def _with_variance(x):
    variance = x.pow(2).mean(-1, keepdim=True)
    return x * torch.rsqrt(variance + 1e-6), variance


@pytest.mark.parametrize(
    "near",
    [
        lambda x: rms_norm(x, 2, dim=0),
        lambda x: x * torch.rsqrt(x.pow(2).mean(-1) + 1e-6),
        lambda x: x * torch.rsqrt(x.pow(2).sum(-1, keepdim=True) / 3 + 1e-6),
        lambda x: x.T * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6),
        lambda x: x * torch.rsqrt((x * x.T).mean(-1, keepdim=True) + 99),
        lambda x: x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + x.abs()[:, :1]),
        lambda x: F.rms_norm(x.bfloat16().double(), [4]),
        lambda x: x[:, :2] * torch.rsqrt(x[:, 2:].pow(2).mean(-1, keepdim=True) + 1e-6),
        _with_variance,
    ],
)
def test_what_is_no_rms_norm(near):
    assert not compiled(near, torch.randn(4, 4)).change("rms_norm")


def _weight_from_factor(x, weight):
    factor = torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6)
    return x * factor * (weight * factor.sum())


@pytest.mark.parametrize(
    "near", [lambda x, w: rms_norm(x, w[:, None]), lambda x, w: rms_norm(x, x + w), _weight_from_factor]
)
def test_what_is_no_weight_of_an_rms_norm(near):
    passes = compiled(near, torch.randn(4, 4), torch.randn(4))
    assert passes.change("rms_norm") and not passes.change("rms_norm_weight")


def rotate(x, cos, sin):
    first, second = x.chunk(2, -1)
    return x * cos + torch.cat([-second, first], -1) * sin


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x,
        lambda x: (x + 1).transpose(1, 2),
        lambda x: x.transpose(1, 2)[..., 2:6],
        lambda x: x.exp()[:1, :1],
        lambda x: x.flatten(2)[..., 8:].unflatten(2, (2, 8)).transpose(1, 2),
    ],
)
def test_rotary_embedding(view, target):
    x = torch.randn(2, 5, 3, 8)
    tables = torch.randn(2, *view(x).shape[-2:])
    passes = compiled(lambda x, t: rotate(view(x), *t), x, tables, device=target)
    assert passes.change("rotary_embedding")["RotaryEmbedding"] == 1
    assert not passes.after("rotary_embedding").ops.keys() & {"Mul", "Neg", "Concat"}


@pytest.mark.parametrize("at", ["fused", "frozen"])
@pytest.mark.parametrize("dtype", [torch.float32, *HALVES])
@pytest.mark.parametrize("special", SPECIAL)
def test_rotary_embedding_is_exact(special, dtype, at):
    x, cos, sin = (spiked(*shape, special=special) for shape in [(2, 3, 5, 6), (2, 1, 5, 6), (5, 6)])
    x[1, 1, 1], cos[1, 0, 1], sin[1] = 0.3, 0.7, 0.7  # These cancel, but not in a fused multiply-add.
    passes = compiled(rotate, x.to(dtype), cos.to(dtype), sin.to(dtype), at=at, **EXACT)
    assert passes[-1].ops["RotaryEmbedding"] == 1


@pytest.mark.parametrize(
    "turn",
    [
        lambda x, y: torch.cat([-x[:, :2], x[:, 2:]], -1),
        lambda x, y: torch.cat([x[:, 2:], -x[:, :2]], -1),
        lambda x, y: torch.cat([-y[:, 2:], y[:, :2]], -1),
        lambda x, y: torch.cat([-x[:, 1:], x[:, :1]], -1),
        lambda x, y: torch.cat([-x[:, 1::2], x[:, ::2]], -1),
        lambda x, y: torch.cat([-x[2:], x[:2]], 0),
        lambda x, y: torch.cat([-x.T[:, 2:], x.T[:, :2]], -1),
        lambda x, y: torch.cat([-x.clone().add_(1)[:, 2:], x[:, :2]], -1),
    ],
)
def test_what_is_no_rotary_embedding(turn):
    passes = compiled(lambda x, y, c, s: x * c + turn(x, y) * s, *torch.randn(4, 4, 4), **EXACT)
    assert not passes.change("rotary_embedding")


def test_the_halves_are_guarded():
    device, (x, cos, sin) = fresh_device(), torch.randn(3, 4, 12)
    for start in (4, 3, 4, 8):

        def near(x, cos, sin, start=start):
            return x[:, :8] * cos[:, :8] + torch.cat([-x[:, start : start + 4], x[:, :4]], -1) * sin[:, :8]

        compiled(near, x, cos, sin, device=device, **EXACT)


ATTENTIONS = {
    "added": lambda q, k, v, m: torch.softmax(q @ k.mT * 0.25 + m, -1) @ v,
    "divided": lambda q, k, v, m: (m + q @ k.mT / math.sqrt(8)).softmax(-1) @ v,
    "filled": lambda q, k, v, m: (q @ k.mT * 0.25).masked_fill(m < -1, -math.inf).softmax(-1) @ v,
    "filled with a number": lambda q, k, v, m: (q @ k.mT).masked_fill(m < 0, -1e4).softmax(-1) @ v,
    "chosen": lambda q, k, v, m: torch.where(m > -1, q @ k.mT * 0.25, -1e4).softmax(-1) @ v,
    "bare": lambda q, k, v, m: (q @ k.mT).softmax(-1) @ v,
    "in float32": lambda q, k, v, m: (q @ k.mT * 0.25 + m).softmax(-1, dtype=torch.float32).to(q.dtype) @ v,
}


@pytest.mark.parametrize("form", ATTENTIONS)
@pytest.mark.parametrize("lead", [(), (3,), (2, 3), (1, 1)])
def test_attention(form, lead, target):
    args = torch.randn(*lead, 5, 8), torch.randn(*lead, 7, 8), torch.randn(*lead, 7, 8), torch.randn(5, 7)
    passes = compiled(ATTENTIONS[form], *args, device=target)
    assert passes.change("attention")["PlainAttention"] == 1
    assert not passes.after("attention").ops.keys() & {"Softmax", "BatchProduct", "Linear"}
    assert passes[-1].ops["PlainAttention"] == (passes[-1].name == "split_updates")


@pytest.mark.parametrize("at", ["fused", "frozen"])
@pytest.mark.parametrize("form", ["added", "filled"])
@pytest.mark.parametrize("special", SPECIAL[:5])
def test_attention_of_special_values(special, form, at):
    for position in range(4):
        args = [torch.randn(2, 2, 100, 8) for _ in range(3)] + [torch.randn(2, 1, 100, 100)]
        args[3][1, 0, 98], args[3][0, 0, :, 1] = -math.inf, -math.inf
        args[position][0, 0, 1, 1] = special
        assert compiled(ATTENTIONS[form], *args, at=at)[-1].ops["PlainAttention"] == 1


def test_a_weight_of_attention_vanishes_only_where_it_does_on_cpu():
    mask = torch.stack([torch.zeros(40), -80.25 - torch.arange(40)], 1)
    args = torch.zeros(40, 2), torch.zeros(2, 2), torch.tensor([[0, 0], [1, math.inf]]), mask
    assert compiled(ATTENTIONS["added"], *args)[-1].ops["PlainAttention"] == 1


@pytest.mark.parametrize("form", ATTENTIONS)
@pytest.mark.parametrize("dtype", HALVES)
def test_attention_rounds_after_each_step(dtype, form):
    q, k = torch.randint(-9, 9, (2, 2, 3, 6, 6)) / 4  # So that no sum depends on its order.
    args = q, k, torch.eye(6).expand(2, 3, 6, 6), torch.randn(6, 6)
    passes = compiled(ATTENTIONS[form], *[x.to(dtype) for x in args], like_cpu=False, **EXACT)
    assert passes[-1].ops["PlainAttention"] == 1


@pytest.mark.parametrize("divisor", [96**0.5, 1e-9])
@pytest.mark.parametrize("dtype", HALVES)
def test_a_divisor_in_16_bits_stays_rounded(dtype, divisor):
    def attend(q, k):
        return (q @ k.mT / torch.full([], divisor, dtype=dtype, device=q.device)).softmax(-1) @ k

    compiled(attend, *torch.randn(2, 3, 20, 8).to(dtype) * 3, like_cpu=False, **EXACT)


@pytest.mark.parametrize(("repeat", "copies"), [(lambda x: x[:, :, None], 0), (lambda x: x[:, None], 2)])
def test_heads_that_share_a_key_are_not_copied(repeat, copies):
    def attend(q, k, v):
        k, v = (repeat(x).expand(2, 2, 2, 5, 8).flatten(1, 2) for x in (k, v))
        return (q @ k.mT).softmax(-1) @ v

    passes = compiled(attend, torch.randn(2, 4, 5, 8), *torch.randn(2, 2, 2, 5, 8))
    assert (passes[-1].ops["PlainAttention"], passes[-1].ops["Expand"]) == (1, copies)


def _with_weights(q, k, v, m):
    weights = (q @ k.mT + m).softmax(-1)
    return weights @ v, weights


@pytest.mark.parametrize(
    "near",
    [
        lambda q, k, v, m: (q @ k.mT + m).softmax(-2) @ v,
        lambda q, k, v, m: (q @ k.mT + m).softmax(-1).mT @ v,
        lambda q, k, v, m: (q @ k.mT * m).softmax(-1) @ v,
        lambda q, k, v, m: ((q @ k.mT + m) * 0.5).softmax(-1) @ v,
        lambda q, k, v, m: (q @ k.mT / -0.0).softmax(-1) @ v,
        lambda q, k, v, m: (q[:1] @ k[:1].mT + v).softmax(-1) @ v,
        lambda q, k, v, m: (q @ k.mT).flatten(1).softmax(-1).view(3, 4, 4) @ v,
        lambda q, k, v, m: (q @ k.mT).bfloat16().softmax(-1).float() @ v,
        lambda q, k, v, m: ((q @ k.mT).half() * 0.3).float().softmax(-1) @ v,
        lambda q, k, v, m: torch.where(m > -1, q @ k.mT, m).softmax(-1) @ v,
        lambda q, k, v, m: torch.addmm(m, q[0], k[0].T).softmax(-1) @ v[0],
        _with_weights,
    ],
)
def test_what_is_no_attention(near):
    assert not compiled(near, *torch.randn(3, 3, 4, 4), torch.randn(4, 4)).change("attention")


def padded(pads, value=0.0, mode="constant", **options):
    def convolve(x, weight, bias):
        x = F.pad(x, pads, mode, value if mode == "constant" else None)
        return getattr(F, f"conv{weight.dim() - 2}d")(x, weight, bias, **options).relu()

    return convolve


@pytest.mark.parametrize("special", SPECIAL[:4])
@pytest.mark.parametrize(
    ("shape", "filters", "pads", "options"),
    [
        ((2, 16, 9, 8), (16, 16, 3, 3), (0, 1, 0, 1), {"stride": 2}),
        ((2, 16, 9, 8), (16, 1, 3, 3), (4, 1, 0, 5), {"padding": 1, "groups": 16}),
        ((2, 3, 9, 8), (5, 3, 1, 1), (1, 2), {}),
        ((2, 4, 9), (8, 1, 4), (6, 0), {"groups": 4, "dilation": 2}),
        ((1, 2, 4, 5, 6), (3, 2, 2, 2, 2), (1, 0, 0, 1, 2, 2), {}),
    ],
)
def test_padding_joins_a_convolution(shape, filters, pads, options, special, target):
    layouts = [torch.contiguous_format] + [torch.channels_last] * (len(shape) == 4)
    for x in (spiked(*shape, special=special).contiguous(memory_format=layout) for layout in layouts):
        args = x, torch.randn(filters), torch.randn(filters[0])
        passes = compiled(padded(pads, **options), *args, at="frozen", device=target, atol=1e-4, rtol=1e-4)
        assert passes.change("padded_convolution")["Pad"] == -1


@pytest.mark.parametrize(
    ("near", "at", "tap"),
    [
        (padded((1, 1), value=1.0), "frozen", 1),
        (padded((1, 1, 1, 1), mode="reflect"), "frozen", 1),
        (lambda x, w, b: padded((1, 1, 0, 0, 1, 0))(x[:, 1:], w, b), "frozen", 1),
        (padded((1, 1, 1, 1), groups=1), "frozen", math.inf),
        (padded((1, 1, 1, 1)), "fused", 1),
    ],
)
def test_padding_that_stays(near, at, tap, target):
    weight = torch.randn(4, 4, 3, 3)
    weight[0, 0, 0, 0] = tap
    passes = compiled(
        near, torch.randn(2, 4, 6, 6), weight, torch.randn(4), at=at, device=target, atol=1e-4, rtol=1e-4
    )
    assert passes.after("padded_convolution").ops["Pad"] == 1
    # Our kernel multiplies its padding, so it takes zeros whatever the filters are.
    are_zeros = at == "fused" or tap == math.inf
    assert passes[-1].ops["Pad"] == (0 if are_zeros and passes[-1].ops["PlainConv"] else 1)


@pytest.mark.parametrize(("sizes", "pads"), [([9, 17], 0), ([9, 10, 11, 12, 13], 1)])
def test_pads_that_vary_leave_the_weights_frozen(sizes, pads):
    def network(x, weight):
        return F.conv2d(F.pad(x, (0, -x.shape[3] % 8)), weight).relu()

    weight = torch.randn(32, 32, 3, 3) / 8
    moved = weight.to(device := on_test_provider())
    with torch_ort.capture() as graphs:
        for size in sizes * 8:
            x = torch.randn(2, 32, 5, size)
            y = network(x.to(device), moved).cpu()
            torch.testing.assert_close(y, network(x, weight), atol=1e-4, rtol=1e-4)
    assert [
        (graph.frozen, graph.built, (graph.provider_nodes + graph.cpu_nodes)["Pad"]) for graph in graphs[-10:]
    ] == [(True, False, pads)] * 10


@pytest.mark.parametrize("implementation", ["eager", "sdpa"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("batch", [1, 2])
def test_a_llama_layer(implementation, dtype, batch, tmp_path):
    import numpy as np
    import onnxruntime
    from transformers.models.llama import modeling_llama as llama

    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 4, "num_key_value_heads": 2}
    config = llama.LlamaConfig(**sizes, attn_implementation=implementation)
    layer, x = llama.LlamaDecoderLayer(config, 0).to(dtype).eval(), torch.randn(batch, 9, 32).to(dtype)
    tables = llama.LlamaRotaryEmbedding(config)(x, torch.arange(9)[None])
    mask = torch.full((1, 1, 9, 9), torch.finfo(dtype).min, dtype=dtype).triu(1)

    @torch.no_grad()
    def run(x, mask, cos, sin):
        return layer.to(x.device)(x, attention_mask=mask, position_embeddings=(cos, sin))

    expected, device = run(x, mask, *tables), fresh_device()
    args = [tensor.to(device) for tensor in (x, mask, *tables)]
    layer.to(device)
    for at in ("frozen", "fused"):
        with torch_ort.capture(inputs=True) as graphs, stage(at):
            y = run(*args)
        nodes = graphs[-1].provider_nodes
        assert (nodes["RMSNorm"], nodes["RotaryEmbedding"], nodes["Attention"] + nodes["PlainAttention"]) == (
            2,
            2,
            1,
        )
        assert not nodes.keys() & {"Sum", "Softmax", "Concat", "Slice", "MatMul", "FusedMatMul"}
        torch.testing.assert_close(
            y.cpu(), expected, **({} if dtype == torch.float32 else {"atol": 2**-5, "rtol": 2**-6})
        )
    graphs[-1].save(tmp_path / "layer.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "layer.onnx", providers=["CPUExecutionProvider"])
    if dtype == torch.float32:  # NumPy has no bfloat16.
        (saved,) = session.run(None, dict(np.load(tmp_path / "layer.inputs.npz")))
        torch.testing.assert_close(torch.from_numpy(saved).view(x.shape), expected)


def test_the_pattern_in_the_docs():
    section = (
        (ROOT / "docs" / "adding-ops.md").read_text().partition("## Adding a fusion")[2].partition("\n## ")[0]
    )
    pattern, test = re.findall(r"```python\n(.*?)```", section, re.DOTALL)
    run_python(f"{pattern}\n{test}\ntest_subtraction()")
    assert "AssertionError" in run_python(f"{test}\ntest_subtraction()", check=False).stderr
