"""NaN, infinities, -0 and extreme values, where a plain formula or ORT's own kernel would lose them."""

import math
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from helpers import assert_matches_cpu

import torch_ort
from torch_ort.testing import STAGES, stage

INF, NAN = math.inf, math.nan
LEAST = math.ulp(0.0)
each_float = pytest.mark.parametrize("dtype", [torch.float32, torch.float64])

KEEP_THE_SIGN_OF_ZERO = {
    "asin": torch.asin,
    "asinh": torch.asinh,
    "atan": torch.atan,
    "sin": torch.sin,
    "bessel_j1": torch.special.bessel_j1,
    "i1e": torch.special.i1e,
    "relu6": F.relu6,
    "clamp": lambda x: x.clamp(0, 1),
    "softshrink": F.softshrink,
    "fmax": lambda x: torch.fmax(x.new_full(x.shape, -1), x),
    "cummax": lambda x: x.cummax(0).values,
    "dropout_backward": lambda x: torch.ops.aten.native_dropout_backward(-(x < 1).int(), x > 0, 2),
    "masked_scatter": lambda x: torch.ones_like(x).masked_scatter(x < 1, x),
}


@each_float
@pytest.mark.parametrize("name", KEEP_THE_SIGN_OF_ZERO)
def test_sign_of_zero(name, dtype):
    function, x = KEEP_THE_SIGN_OF_ZERO[name], torch.tensor([-INF, -0.25, -0.0, 0.0, 0.25], dtype=dtype)
    expected = function(x)
    for which in STAGES:
        with torch_ort.strict(), stage(which):
            actual = function(x.to("ort")).cpu()
        torch.testing.assert_close(actual, expected, equal_nan=True)
        assert torch.equal(actual[expected == 0].signbit(), expected[expected == 0].signbit())


def test_chosen_zero_keeps_its_sign(device):
    zero = torch.tensor([-0.0], device=device)
    for chosen in torch.fmax(zero - 1, zero), torch.fmin(zero + 1, zero), zero.heaviside(zero):
        assert chosen.cpu().signbit()


def test_elu_of_zero_with_an_infinite_factor():
    assert_matches_cpu(partial(F.elu, alpha=INF), torch.tensor([-1.0, 0, 1]))


@pytest.mark.parametrize("function", [torch.sin, torch.cos, torch.tan])
def test_trigonometry_at_right_angles(function):
    angles = torch.arange(-16, 17, dtype=torch.float64) * math.pi / 2
    assert_matches_cpu(function, torch.cat([angles, angles + 0.3]), rtol=1e-9, atol=0)


@pytest.mark.parametrize("name", ["gammaln", "bessel_y0", "bessel_y1", "modified_bessel_k0"])
def test_special_function_of_the_least_number(name):
    assert_matches_cpu(getattr(torch.special, name), torch.tensor([LEAST, -LEAST], dtype=torch.float64))


def test_zeta_at_infinity():
    x = torch.tensor([0.5, 2, 1e3, 1e30, INF], dtype=torch.float64)
    assert_matches_cpu(lambda x: (torch.special.zeta(x[:, None], x), x.polygamma(1), x.polygamma(2)), x)


@pytest.mark.parametrize("special", [NAN, INF])
@pytest.mark.parametrize("p", [0, 0.5, 1, 2, 3, INF])
def test_distances(p, special):
    x = torch.tensor([[1, 2, 3], [1, special, 0], [4, 2, 8], [1, 2, 3]])
    assert_matches_cpu(partial(F.pdist, p=p), x, grad=True)
    assert_matches_cpu(partial(torch.cdist, p=p), x, x[2:], grad=True)


@pytest.mark.parametrize("special", [NAN, INF])
def test_ctc_loss(special):
    log_probs = torch.linspace(-3, -1, 48).view(6, 2, 4)
    log_probs[2, 0, 1] = special
    loss = partial(F.ctc_loss, input_lengths=[6, 5], target_lengths=[2, 2], reduction="none")
    assert_matches_cpu(loss, log_probs, torch.tensor([[1, 2], [2, 1]]), grad=True)


@each_float
def test_largest_number_does_not_overflow_on_the_way(dtype):
    x = torch.tensor([torch.finfo(dtype).max, 1, 0.5, 2], dtype=dtype)
    assert_matches_cpu(lambda x: torch.linalg.vector_norm(x[:, None], dim=1), x)
    assert_matches_cpu(lambda x: torch.ops.aten.glu_backward(x.new_full([2], 3), x, 0), x)
    assert_matches_cpu(lambda x: torch.ops.aten.mse_loss_backward(x[1], x, x * 0, 1), x)


@each_float
def test_mean_beside_a_variance_is_infinite(dtype):
    assert_matches_cpu(torch.var_mean, torch.tensor([1, 2, INF], dtype=dtype))


@pytest.mark.parametrize(
    "norm", [partial(F.group_norm, num_groups=1), F.instance_norm], ids=["group", "instance"]
)
def test_norm_whose_variance_overflows(norm):
    x = torch.tensor([[[1e30, 4, -2, 3e29]]])
    torch.testing.assert_close(norm(x.to("ort")).cpu(), norm(x.double()).float())


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
def test_antialiasing_spreads_no_nan_along_a_dim_that_stays(mode):
    x = torch.arange(60.0).view(1, 1, 10, 6)
    x[..., 2, 3] = NAN
    assert_matches_cpu(partial(F.interpolate, size=(7, 6), mode=mode, antialias=True), x)


def test_infinite_weight_of_a_margin_that_is_kept():
    x, weight = torch.tensor([[5.0, 0, 1], [1, 1, 9]]), torch.tensor([INF, 1, 1])
    loss = partial(F.multi_margin_loss, reduction="none")
    assert_matches_cpu(lambda x: loss(x, x.new_zeros(2).long(), weight=weight.to(x.device)), x, grad=True)


def test_extreme_integers():
    x = torch.tensor([2**63 - 1, -3, 7, -(2**63), 0, 2**62 + 1])
    assert_matches_cpu(lambda x: F.avg_pool1d(x[None], 2), x)
    assert_matches_cpu(lambda x: torch.gcd(x[:, None], x), x.to(torch.int8) ^ -128)
    assert_matches_cpu(lambda x: torch.linspace(2**63 - 1, 0, 1, dtype=x.dtype, device=x.device), x)
    assert_matches_cpu(lambda x: torch.ldexp(x * 0, x.clamp(-200, 200)), x)


@pytest.mark.filterwarnings("ignore:.*falls back")
@pytest.mark.parametrize("dtype", [torch.complex64, torch.float32])
def test_conjugating_in_place(dtype):
    assert_matches_cpu(torch.conj_physical_, torch.randn(3, dtype=dtype), strict=False)
