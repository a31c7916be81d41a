import itertools
import math

import pytest
import torch
from helpers import assert_matches_cpu

import torch_ort

nan, inf = math.nan, math.inf
AWKWARD = torch.tensor(
    [
        [1, nan, 7, inf, nan, 7],
        [3, 3, -2, -2, 0.0, -0.0],
        [-inf] * 6,
        [inf, 0, inf, -inf, 3e38, -inf],
        [nan] * 6,
    ]
)
HUGE = torch.tensor([[2**53 + 1, 2, 2**62], [2**62, 2**62 + 1, -(2**63)], [3**19, 3**20, 1]])


@pytest.mark.parametrize(
    ("shape", "dims"),
    [((4_000_000,), 0), ((2_000_000, 2), 0), ((2, 2_000_000), 1), ((2000, 2, 1000), (0, 2))],
)
def test_long_sums_do_not_drift(device, shape, dims):
    sums = torch.full(shape, 0.1).to(device).sum(dims).cpu()
    torch.testing.assert_close(sums, torch.full_like(sums, 400_000 / sums.numel()), rtol=3e-7, atol=0)


@pytest.mark.parametrize("shape", [(3, 5, 7, 9), (1, 70, 1, 1030), (2, 40000, 1, 3), (1, 1, 1, 1)])
def test_the_sum_kernel_and_its_twin_are_exact_on_whole_numbers(device, shape):
    x = torch.randint(-3, 4, shape).float()
    for dims in itertools.chain(*(itertools.combinations(range(4), n) for n in (1, 2, 3, 4))):
        assert_matches_cpu(lambda x, dims: x.sum(dims), x, dims, device=device, rtol=0, atol=0)
        norms = torch.linalg.vector_norm(x.to(device), dim=dims, keepdim=True)
        torch.testing.assert_close(norms.cpu(), x.square().sum(dims, keepdim=True).sqrt())


def test_permuted_operands():
    x = torch.randn(2, 3, 4, 5, 6).to(memory_format=torch.channels_last_3d)
    assert_matches_cpu(lambda x: (x.sum((0, 2, 3, 4)), x.amax((0, 2, 3, 4), keepdim=True)), x)
    assert_matches_cpu(lambda x: (x.sum(2), x.amin((0, 3), keepdim=True)), x)


def test_new_sizes_need_no_new_session():
    def run(rows, columns):
        x = torch.randn(rows, columns).to("ort")
        return x.sum(0), x.mean(1), x.argmax(1), x.var(), x.topk(columns - 1), x.cumprod(1), x.norm()

    with torch_ort.immediate():
        run(4, 7)
        torch_ort.reset_stats()
        run(1, 200), run(300, 3)
    assert torch_ort.stats().sessions_created == 0


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
@pytest.mark.parametrize(
    "name",
    [
        "max",
        "min",
        "amax",
        "amin",
        "argmax",
        "argmin",
        "aminmax",
        "nansum",
        "logsumexp",
        "count_nonzero",
        "any",
        "all",
    ],
)
def test_nan_infinities_and_ties(name, dtype):
    reduce = getattr(torch, name)
    assert_matches_cpu(
        lambda x: [reduce(x, dim=0), reduce(x, dim=1), reduce(x[1:4], dim=0)], AWKWARD.to(dtype)
    )


@pytest.mark.parametrize("position", [0, 17, 999])
def test_one_nan_is_found_anywhere(device, position):
    x = torch.randn(1000)
    x[position] = nan
    assert_matches_cpu(lambda x: (x.max(), x.min(), x.argmax(), x.argmin(), x.norm(inf)), x, device=device)


@pytest.mark.parametrize(
    "name", ["sum", "prod", "cumsum", "cumprod", "max", "argmin", "cummax", "sort", "median"]
)
def test_int64_is_exact_and_wraps(device, name):
    assert_matches_cpu(lambda x: [getattr(x, name)(dim) for dim in (0, 1)], HUGE, device=device)


@pytest.mark.parametrize("x", [torch.ones(2, 0), torch.ones(2, 0, dtype=torch.int32), torch.tensor(3.0)])
@pytest.mark.parametrize(
    "name", ["sum", "nansum", "prod", "any", "all", "count_nonzero", "logsumexp", "cumsum", "cummax", "sort"]
)
def test_empty_and_0_dim(name, x):
    assert_matches_cpu(lambda x: [getattr(x, name)(dim) for dim in (0, -1)], x)


@pytest.mark.filterwarnings("ignore:.*degrees of freedom")
def test_moments_of_too_few_elements():
    def moments(x):
        return x.mean(1), x.var(1), torch.std_mean(x, 1, correction=0), x.norm(dim=1), x.median()

    assert_matches_cpu(moments, torch.ones(2, 0))
    assert_matches_cpu(moments, torch.ones(2, 1))


def test_variance_keeps_its_digits():
    x = torch.randn(1000) + 1e6
    torch.testing.assert_close(x.to("ort").var().cpu(), x.double().var().float())
    assert_matches_cpu(torch.std, torch.randn(9) * 1e25)
    for dtype in (torch.float32, torch.float64):
        assert torch.full((1001,), 0.1, dtype=dtype).to("ort").std().item() == 0


def test_the_dtype_argument_converts_first():
    def reduce(x):
        return (
            x.sum(dtype=torch.int8),
            x.sum(dtype=torch.bool),
            x.prod(dtype=torch.int64),
            x.cumsum(0, dtype=torch.half),
        )

    assert_matches_cpu(reduce, torch.tensor([1.7, 100.2, 100.9, -1.7]))
    assert_matches_cpu(
        lambda x: (x.sum(dtype=torch.float32), x.mean(), x.norm()), torch.full((9000,), 10.0).half()
    )


@pytest.mark.parametrize("name", ["cumsum", "cumprod", "cummax", "cummin", "logcumsumexp"])
def test_scans(name):
    assert_matches_cpu(lambda x: [getattr(x, name)(dim) for dim in (0, 1)], AWKWARD)
    assert_matches_cpu(lambda x: getattr(x, name)(0), 1 + torch.randn(5000) / 100)


def test_cumprod_stays_zero_before_factors_that_overflow():
    assert_matches_cpu(lambda x: x.cumprod(0), torch.tensor([2, 0] + [-1e30] * 40 + [inf, 1]))


@pytest.mark.parametrize("p", [0, 0.5, 1, 2, 3, inf])
def test_distances_in_parts(monkeypatch, p):
    monkeypatch.setattr(torch_ort.ops.reducing.vector_norms, "_MOST_DIFFERENCES", 50)
    a, b = torch.randn(2, 1, 5, 3), torch.randn(3, 4, 3)
    assert_matches_cpu(torch.cdist, a, b, p, grad=True)
    assert_matches_cpu(torch.pdist, torch.cat([b[0], b[0, :1]]), p, grad=True)


def test_gradient_clipping():
    def norms(*xs):
        return torch._foreach_norm(xs), torch._foreach_norm(xs, inf), torch._foreach_max(xs)

    assert_matches_cpu(norms, torch.randn(3, 4), torch.tensor(-2.0), torch.tensor([1, nan]))


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda x: x[:0].max(), RuntimeError, "Expected reduction dim to be specified"),
        (lambda x: x[:0].argmax(0), IndexError, "non-zero size"),
        (lambda x: x.var((0, -2)), RuntimeError, "appears multiple times"),
        (lambda x: x.nansum(2), IndexError, "Dimension out of range"),
        (lambda x: x.long().std(), RuntimeError, "only support floating point"),
        (lambda x: x.equal(x.cpu()), RuntimeError, "different devices"),
    ],
)
def test_bad_arguments(function, error, message):
    with pytest.raises(error, match=message):
        function(torch.ones(2, 3).to("ort"))
