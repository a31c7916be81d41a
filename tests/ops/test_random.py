import math

import pytest
import torch
import torch.nn.functional as F

import torch_ort

COUNT = 20_000
aten = torch.ops.aten


@pytest.fixture(autouse=True)
def _strict():
    with torch_ort.strict():
        yield


def empty(*shape, dtype=torch.float32, device="ort"):
    return torch.empty(shape or COUNT, dtype=dtype, device=device)


def normal_cdf(x):
    return torch.special.ndtr(x)


def assert_uniform(u):
    """The Kolmogorov-Smirnov test, which a right sampler fails once in 100,000 times."""
    ideal = (torch.arange(u.numel()) + 0.5) / u.numel()
    assert (u.flatten().sort().values - ideal).abs().max() < 2.47 / math.sqrt(u.numel())


def assert_frequencies(draws, probabilities):
    """Each count is within five standard deviations."""
    p, n = torch.as_tensor(probabilities, dtype=torch.float64), draws.numel()
    counts = draws.cpu().long().flatten().bincount(minlength=len(p))
    assert ((counts - n * p).abs() <= 5 * (n * p * (1 - p)).sqrt()).all(), counts


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(
    ("draw", "cdf"),
    [
        (lambda x: x.uniform_(-2, 6), lambda x: (x + 2) / 8),
        (lambda x: x.normal_(1, 3), lambda x: normal_cdf((x - 1) / 3)),
        (lambda x: torch.normal(x.fill_(1), 3), lambda x: normal_cdf((x - 1) / 3)),
        (lambda x: torch.normal(1, x.fill_(3)), lambda x: normal_cdf((x - 1) / 3)),
        (lambda x: torch.normal(x.new_ones(1), x.fill_(3)), lambda x: normal_cdf((x - 1) / 3)),
        (lambda x: x.log_normal_(1, 2), lambda x: normal_cdf((x.log() - 1) / 2)),
        (lambda x: x.exponential_(4), lambda x: 1 - (-4 * x).exp()),
        (lambda x: x.cauchy_(1, 2), lambda x: ((x - 1) / 2).atan() / math.pi + 0.5),
        (lambda x: x.geometric_(1e-9), lambda x: 1 - (-1e-9 * x).exp()),
        (lambda x: F.rrelu(x.fill_(-1), 0.25, 0.75, training=True), lambda x: (x + 0.75) * 2),
    ],
)
def test_continuous_distributions(draw, cdf, dtype):
    drawn = draw(empty(dtype=dtype))
    assert drawn.dtype == dtype
    assert_uniform(cdf(drawn.cpu().double()))


@pytest.mark.parametrize(
    ("draw", "probabilities"),
    [
        (lambda: empty().bernoulli_(0.3), [0.7, 0.3]),
        (lambda: empty().bernoulli_(0), [1, 0]),
        (lambda: empty(dtype=torch.bool).bernoulli_(1), [0, 1]),
        (lambda: empty(dtype=torch.int64).bernoulli_(torch.tensor([0.3])), [0.7, 0.3]),
        (lambda: empty().fill_(0.3).bernoulli(), [0.7, 0.3]),
        (lambda: torch.bernoulli(empty().fill_(0.3), out=empty(0, dtype=torch.int64)), [0.7, 0.3]),
        (lambda: torch.randint(-2, 3, (COUNT,), device="ort") + 2, [0.2] * 5),
        (lambda: empty(dtype=torch.bool).random_(), [0.5, 0.5]),
        (lambda: empty(dtype=torch.uint8).random_(), [1 / 256] * 256),
        (lambda: empty(dtype=torch.int64).random_(-(2**63), None).cpu() < 0, [0.5, 0.5]),
        (lambda: empty(dtype=torch.int64).random_(-(2**62), 2**62).cpu() < 0, [0.5, 0.5]),
        (lambda: empty().geometric_(0.5).cpu().clamp(max=3), [0, 0.5, 0.25, 0.25]),
        (
            lambda: torch.tensor([0.0, 1, 0, 3, 0], device="ort").multinomial(COUNT, True),
            [0, 0.25, 0, 0.75, 0],
        ),
        (lambda: torch.tensor([1.0, 0, 3], device="ort").expand(COUNT, 3).multinomial(1), [0.25, 0, 0.75]),
        (
            lambda: torch.tensor([1.0, 0, 3], device="ort").expand(COUNT, 3).multinomial(2)[:, 1],
            [0.75, 0, 0.25],
        ),
    ],
)
def test_discrete_distributions(draw, probabilities):
    assert_frequencies(draw(), probabilities)


def test_draws_are_independent_of_their_neighbours_and_of_the_next_call():
    a, b = (empty().uniform_().cpu() for _ in range(2))
    for x, y in [(a, b), (a[1:], b[:-1]), (a[::2], a[1::2])]:
        assert_frequencies((x * 8).long() * 8 + (y * 8).long(), [1 / 64] * 64)


def test_float64_has_all_its_digits():
    assert_frequencies((empty(dtype=torch.float64).uniform_().cpu() * 2**53).long() % 4, [0.25] * 4)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
def test_ranges_leave_out_their_upper_bound(dtype):
    assert empty(dtype=dtype).uniform_().cpu().max() < 1
    high = 1 + 4 * torch.finfo(dtype).eps
    assert empty(dtype=dtype).uniform_(1, high).cpu().max() < high
    high = int(8 / torch.finfo(dtype).eps)
    assert empty(dtype=dtype).random_(high - 100, high).cpu().double().max() < high


def test_normal_has_the_dtype_of_its_mean():
    assert torch.normal(empty(2).zero_(), empty(2, dtype=torch.float64).fill_(1)).dtype == torch.float32


def test_randperm():
    drawn = torch.randperm(COUNT, device="ort").cpu()
    assert drawn.sort().values.equal(torch.arange(COUNT))
    assert_frequencies(drawn[: COUNT // 2] % 4, [0.25] * 4)
    assert_uniform(drawn[: COUNT // 2] / COUNT)
    assert torch.randperm(0, device="ort").tolist() == []


def draw_all(device):
    torch.manual_seed(7)
    x = torch.ones(3, 70_001, device=device)
    return [
        y.cpu()
        for y in (
            torch.rand_like(x),
            F.dropout(x, 0.3),
            torch.randint_like(x, 9),
            torch.rand((), device=device),
        )
    ]


def test_every_provider_and_mode_draws_the_same_numbers(test_provider):
    with torch_ort.immediate():
        expected = draw_all("ort")
    for device in ("ort", "ort", "ort", test_provider):
        torch.testing.assert_close(draw_all(device), expected, rtol=0, atol=0)


def test_a_recurring_graph_draws_anew():
    x = torch.ones(64, device="ort")
    assert len({tuple((F.dropout(x) + F.dropout(x) * 2).tolist()) for _ in range(5)}) == 5


def test_a_generator_decides_the_draw():
    generator = torch.Generator("ort")
    first, second = (torch.randperm(99, generator=generator.manual_seed(1), device="ort") for _ in range(2))
    assert first.tolist() == second.tolist()


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_dropout(layout):
    x = torch.randn(4, 5, 30, 31).to("ort", memory_format=layout).requires_grad_()
    y = F.dropout(x, 0.25)
    y.backward(torch.ones_like(y))
    assert y.is_contiguous(memory_format=layout)
    kept = y.cpu() != 0
    assert_frequencies(kept, [0.25, 0.75])
    torch.testing.assert_close(x.grad.cpu(), kept / 0.75)
    torch.testing.assert_close(y.cpu(), x.cpu() * kept / 0.75)
    assert not torch.native_dropout(x, 1.0, True)[0].cpu().any()
    assert torch.native_dropout(x, 0.5, False)[0].cpu().equal(x.cpu())


@pytest.mark.parametrize("inplace", [False, True])
def test_rrelu_keeps_its_slopes_for_the_gradient(inplace):
    x = torch.randn(50).to("ort").requires_grad_()
    y = F.rrelu(x.clone(), training=True, inplace=inplace)
    y.backward(torch.ones_like(y))
    torch.testing.assert_close(x.grad.cpu() * x.cpu(), y.cpu())


@pytest.mark.parametrize("where", ["cpu", "ort"])
@pytest.mark.parametrize(
    "draw",
    [
        lambda x: x.uniform_(1, 0),
        lambda x: x.normal_(0, -1),
        lambda x: torch.normal(0, -x),
        lambda x: x.bernoulli_(1.5),
        lambda x: (x * 2).bernoulli(),
        lambda x: x.random_(3, 3),
        lambda x: x.byte().random_(300),
        lambda x: x.long().uniform_(),
        lambda x: (-x).multinomial(1),
        lambda x: (x * 0).multinomial(2, True),
        lambda x: (x * torch.nan).multinomial(2),
        lambda x: x.multinomial(4),
    ],
)
def test_bad_parameters_raise(draw, where):
    with pytest.raises(RuntimeError):
        draw(torch.ones(3, device=where)).cpu()
