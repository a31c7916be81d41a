"""ORT's rewrites of a graph, and ours for constants, keep the results of ops that run alone."""

import itertools
import math
from collections import Counter

import onnx
import pytest
import torch
import torch.nn.functional as F

import torch_ort
from torch_ort import _C
from torch_ort.testing import stage

ALLOWED = {"ConstantFolding"}
# These run even with optimizers off. The tests of casts cover the last two.
UNAVOIDABLE = {
    "EnsureUniqueDQForNodeUnit",
    "MemcpyTransformer",
    "CastFloat16Transformer",
    "RemoveDuplicateCastTransformer",
}
SPECIAL = [math.nan, math.inf, -math.inf]


def frozen(function, x, *weights, device="ort", oracle="cpu", atol=1e-4):
    """Compares `function` with constant `weights` to cpu. Returns the optimizers that fired, and nodes."""
    moved = [weight.to(device) for weight in weights]
    if oracle == "cpu":
        expected = function(x, *weights)
    else:
        with stage(oracle):
            expected = function(x.to(device), *moved).cpu()
    before = Counter(_C.optimizer_changes())
    with torch_ort.strict(), torch_ort.capture() as graphs, stage("frozen"):
        actual = function(x.to(device), *moved)
    (graph,) = graphs
    torch.testing.assert_close(actual.cpu(), expected, equal_nan=True, rtol=1e-4, atol=atol)
    assert torch.equal(actual.cpu() == 0, expected == 0)
    return set(Counter(_C.optimizer_changes()) - before) - UNAVOIDABLE, graph.provider_nodes


def image(channels, special=None):
    """The first sample holds `special`, and a corner of the second is zero."""
    x = torch.randn(2, channels, 9, 9)
    x[1, :, :6, :6] = 0
    if special is not None:
        x[0, 0, 4, 4] = x[0, -1, 0, 0] = special
    return x


def filters(*shape):
    return torch.randn(shape) / math.sqrt(math.prod(shape[1:]))


def statistics(channels):
    """Mean, variance, scale and shift."""
    return [torch.randn(channels), torch.rand(channels) + 0.5, torch.randn(channels), torch.randn(channels)]


def test_no_other_optimizer_runs(device):
    """If a new ORT fails this, it has a rewrite that cannot be turned off: find out what that does."""
    fired, _ = frozen(
        lambda x, w: F.conv2d(x, w.transpose(0, 1)).relu(), image(16), filters(16, 16, 3, 3), device=device
    )
    assert fired == ALLOWED
    assert set(_C.optimizer_changes()) <= ALLOWED | UNAVOIDABLE


def test_a_users_model_is_not_rewritten():
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 21]>
        g (float[1] a, float[1] b) => (float[1] y) <float one = {1}> { r = Div(one, a) y = Mul(r, b) }""")
    session = _C.Session(_C.cpu_provider(), model.SerializeToString(), optimizers=["ConstantFolding"])
    a = torch.tensor([1e-39])
    assert session.run({"a": a, "b": a}, {"y": None})[0] == 1 / a * a == math.inf


@pytest.mark.parametrize("special", [None, *SPECIAL])
def test_a_matrix_with_several_readers(special, device):
    def readers(x, w):
        return torch.stack([(w + x.t()).t(), F.linear(x, w), x @ w, w @ x, x @ w.half().float(), x * w.t()])

    weight = filters(24, 24)
    weight[3, 5] = special or 0
    fired, _ = frozen(readers, torch.randn(24, 24), weight, device=device)
    assert fired == {"ConstantFolding"}


def test_packed_matrices_with_equal_bytes_keep_their_shapes():
    def products(x, a, b):
        return torch.cat([x @ a, x[:, :16] @ b, F.linear(x, b), F.linear(x[:, :16], a)], 1)

    frozen(products, torch.randn(3, 32), torch.ones(32, 16), torch.ones(16, 32))


@pytest.mark.parametrize(("size", "is_folded"), [(64, True), (2048, False)])
def test_a_large_result_of_small_constants_is_not_kept(size, is_folded, test_provider):
    fired, _ = frozen(
        lambda x, a, b: x @ (a @ b),
        torch.randn(1, size),
        filters(size, 1),
        filters(1, size) / 8,
        device=test_provider,
    )
    assert ("ConstantFolding" in fired) == is_folded


@pytest.mark.parametrize("special", SPECIAL)
@pytest.mark.parametrize("dims", [1, 2, 3])
@pytest.mark.parametrize(
    "activation",
    [F.relu, F.relu6, lambda y: F.hardtanh(y, -math.inf, 0.5), lambda y: F.hardtanh(y, 0.25, math.inf)],
)
def test_an_activation_joins_a_convolution(activation, dims, special):
    x = image(16, special).reshape(2, 16, *[(81,), (9, 9), (3, 3, 9)][dims - 1])
    convolve = getattr(F, f"conv{dims}d")
    _, nodes = frozen(lambda x, w: activation(convolve(x, w, padding=1)), x, filters(16, 16, *[3] * dims))
    assert nodes == {"PlainConv": 1}


@pytest.mark.parametrize("special", SPECIAL)
@pytest.mark.parametrize(
    "reader",
    [
        *(F.sigmoid, F.tanh, F.gelu, F.silu, F.hardsigmoid, F.hardswish, F.leaky_relu, F.elu),
        lambda y: y.relu() + y,
        lambda y: y * y,
        lambda y: F.max_pool2d(y, 3, 2, 1),
        lambda y: F.avg_pool2d(y, 3, 2, 1, count_include_pad=False),
        lambda y: F.adaptive_avg_pool2d(y, 1),
        lambda y: F.interpolate(y, scale_factor=2),
    ],
)
def test_other_readers_of_a_convolution_are_left_alone(reader, special):
    _, nodes = frozen(
        lambda x, w: reader(F.conv2d(x, w)), image(16, special), filters(16, 16, 3, 3), oracle="alone"
    )
    assert nodes["PlainConv"] == 1 and nodes.total() > 1


def _two_convolutions(x, first, second):
    return F.conv2d(F.relu6(F.conv2d(x, first)), second, groups=first.shape[0] // second.shape[1])


@pytest.mark.parametrize("channels", [1, 3, 4, 6, 8, 12, 16, 20, 24, 28, 32, 36, 40, 48, 72])
def test_the_spare_lanes_of_a_vector_reach_no_result(channels):
    for groups, outputs in {(g, g * n) for g in (1, 2, 4, channels) if channels % g == 0 for n in (1, 6, 16)}:
        weights = filters(channels, 16, 3, 3), filters(outputs, channels // groups, 3, 3)
        _, nodes = frozen(_two_convolutions, image(16, math.inf), *weights)
        assert nodes["PlainConv"] + nodes["DepthwiseConv"] == nodes.total() == 2


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("channels", [16, 20, 24])
@pytest.mark.parametrize("special", SPECIAL)
def test_a_network_of_convolutions(special, channels, layout):
    def network(x, first, depthwise, last, *norm):
        a = F.relu6(F.conv2d(x, first, padding=1))
        b = F.relu6(F.conv2d(F.batch_norm(a, *norm), depthwise, padding=1, groups=channels))
        c = (F.relu6(F.conv2d(b, first)) + F.relu6(F.conv2d(a, first))).relu()
        return F.conv2d(torch.cat([c, F.relu6(F.conv2d(a + b, first))], 1), last)

    weights = [filters(channels, channels, 3, 3), filters(channels, 1, 3, 3), filters(5, 2 * channels, 1, 1)]
    x, *weights = (t.contiguous(memory_format=layout) for t in (image(channels, special), *weights))
    _, nodes = frozen(network, x, *weights, *statistics(channels))
    assert nodes["DepthwiseConv"] == 1 and not nodes["Conv"]


@pytest.mark.parametrize("special", SPECIAL)
@pytest.mark.parametrize(("rows", "transposes"), [(9, 2), (1, 5)])
def test_channels_last_is_transposed_only_at_the_ends(rows, transposes, special):
    """A sum that broadcasts stays where it is."""

    def network(x, weight, other):
        y = F.relu6(F.conv2d(x, weight))
        return F.conv2d((F.conv2d(y, weight) + F.conv2d(y, other)).relu(), weight)

    x = image(16, special).contiguous(memory_format=torch.channels_last)
    _, nodes = frozen(network, x, filters(16, 16, 1, 1), filters(16, 16, 10 - rows, 1))
    assert nodes["Transpose"] == transposes


@pytest.mark.parametrize("special", SPECIAL)
@pytest.mark.parametrize("derive", [lambda w: w, lambda w: w.flip(2), lambda w: torch.cat([w, w]) * 2])
@pytest.mark.parametrize("groups", [1, 16])
def test_a_filter_that_is_not_finite_meets_the_padding_as_before(groups, derive, special):
    weight = filters(16, 16 // groups, 3, 3)
    weight[2, 0, 0, 0] = special
    x = torch.randn(2, 16, 9, 9)
    frozen(lambda x, w: F.conv2d(x, derive(w), padding=1, groups=groups), x, weight, oracle="alone")


def _normalized(x, weight, bias, *norm):
    return F.batch_norm(F.conv2d(x, weight, bias, padding=1), *norm, eps=2**-10)


@pytest.mark.parametrize("special", [None, *SPECIAL])
@pytest.mark.parametrize(
    ("vector", "value", "is_folded"),
    [
        (2, 1.0, True),
        (2, 0.0, True),
        (1, math.inf, True),
        (2, 1e-44, False),
        (2, math.inf, False),
        (2, math.nan, False),
        (1, -(2**-10), False),
        (1, -1.0, False),
        (0, math.inf, False),
        (3, -math.inf, False),
    ],
)
def test_a_batch_norm_joins_a_convolution(vector, value, is_folded, special, device):
    norm = statistics(16)
    norm[vector][3] = value
    weights = filters(16, 16, 3, 3), torch.randn(16), *norm
    before = torch_ort.stats()
    _, nodes = frozen(_normalized, image(16, special), *weights, device=device)
    nodes = nodes + (torch_ort.stats().cpu_nodes - before.cpu_nodes)
    # Our kernel scales its sums, not its filters, which is right for any values.
    assert bool(nodes["BatchNormalization"]) != (is_folded or device.index == 0)


@pytest.mark.parametrize(("nudge", "is_folded"), [(0, False), (1e-3, True)])
def test_a_filter_of_simple_numbers_still_cancels_exactly_before_a_norm(nudge, is_folded, device):
    def edges(x, weight, mean, variance):
        return F.batch_norm(F.conv2d(x, weight), mean, variance)

    weight = filters(16, 16, 3, 3)
    weight[5], weight[5, 0] = 0, torch.tensor([[-1.0, 0, 1], [-2, 0, 2], [-1, nudge, 1]])
    x, norm = torch.full((1, 16, 8, 8), 3.0), (torch.zeros(16), torch.rand(16) + 0.5)
    before = torch_ort.stats()
    _, nodes = frozen(edges, x, weight, *norm, device=device)
    nodes = nodes + (torch_ort.stats().cpu_nodes - before.cpu_nodes)
    assert bool(nodes["BatchNormalization"]) != (is_folded or device.index == 0)


def test_a_convolution_with_two_readers_keeps_its_norm():
    def network(x, weight, *norm):
        y = F.conv2d(x, weight)
        return F.batch_norm(y, *norm) + y + F.batch_norm(F.conv2d(x + 1, weight), *norm)

    _, nodes = frozen(network, image(16), filters(16, 16, 3, 3), *statistics(16))
    assert nodes["BatchNormalization"] == 1


_INTEGERS = [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]
_DTYPES = [torch.bool, *_INTEGERS, torch.float16, torch.bfloat16, torch.float32, torch.float64]
_NUMBERS = [
    0,
    0.5,
    -1.5,
    200,
    257,
    -129,
    2049,
    1 + 2**-11 + 2**-30,
    70001,
    2**24 + 1,
    2**32 + 5,
    1e-50,
    1e300,
]


@pytest.mark.parametrize("first", _DTYPES, ids=str)
def test_chains_of_casts(first, device):
    numbers = torch.tensor([*_NUMBERS, *SPECIAL], dtype=torch.float64)
    x = numbers.to(first) if first.is_floating_point else numbers[:-4].long().to(first)
    chains = [chain for chain in itertools.product(_DTYPES, repeat=2) if first != chain[0] != chain[1]]
    chains += [(a, first, b) for a in _DTYPES[-4:] for b in _DTYPES[-4:] if a != first != b]
    chains += [(a, torch.float32, a, torch.float32, b) for a in _DTYPES[-4:-2] for b in _DTYPES[-5:]]

    def run(name):
        results = []
        with stage(name):
            for chain in chains:
                y = x.to(device)  # Anew, as ORT drops a cast only if it can do so for all readers.
                for dtype in chain:
                    y = y.to(dtype)
                results.append(y.repeat(2))
            del y
        return {chain: y.cpu() for chain, y in zip(chains, results, strict=True)}

    torch.testing.assert_close(run("fused"), run("alone"), rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_moving_16_bit_values_keeps_their_rounding(dtype):
    def moved(x, index):
        moves = [
            lambda y: y,
            lambda y: y.t().contiguous(),
            lambda y: y[:1].expand(4, 4).contiguous(),
            lambda y: y.repeat(2, 1)[2:6],
            lambda y: torch.cat([y[2:], y[:2]]),
            lambda y: y[index],
            lambda y: y.gather(0, index.expand(4, 4)),
            lambda y: y * y + y,
        ]
        return torch.stack([move((x + n).to(dtype)).float() for n, move in enumerate(moves)])

    frozen(moved, torch.randn(4, 4), torch.tensor([3, 1, 0, 2]), atol=0)


@pytest.mark.parametrize("order", [1, -1])
def test_a_tensor_on_the_host_is_read_there_and_on_a_provider(order, test_provider):
    def on_host(x):
        return torch.where(torch.ones_like(x, dtype=torch.int32).float().double() > 0, x.double(), 0)

    readers = [lambda x: x.view(2, -1) * 2, on_host][::order]
    source = torch.randn(65536)
    with stage("alone"):
        x = source.double().to(test_provider).float()
    with stage("fused"):
        results = [read(x) for read in readers]
    torch.testing.assert_close([y.cpu() for y in results], [read(source) for read in readers], rtol=0, atol=0)
