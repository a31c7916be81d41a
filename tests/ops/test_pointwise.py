"""Elementwise ops on the values that PyTorch's own samples leave out."""

import math
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from helpers import assert_matches_cpu

import torch_ort

INF, NAN = math.inf, math.nan
SIZES = [0.0, 1e-20, 1e-8, 1e-3, 0.3, 0.5, 0.999, 1, 1.001, 2, 2.5, 3, 4.2, 7.3, 15, 20.5, 50, 88, 1e10, INF]
FLOATS = torch.tensor([*SIZES, *(-size for size in SIZES), NAN], dtype=torch.float64)
INTEGERS = torch.tensor([0, 1, -1, 2, -2, 3, 7, -7, 39, 63, 64, 2**53 + 1, -(2**33) - 9, 2**63 - 1, -(2**63)])
# No absolute tolerance to speak of, so that small results must have all their digits.
RELATIVE = {torch.float32: {"rtol": 3e-6, "atol": 1e-37}, torch.float64: {"rtol": 1e-11, "atol": 1e-300}}


def pairs(values):
    return torch.cartesian_prod(values, values).unbind(1)


def each_of(module, names):
    return pytest.mark.parametrize("function", [getattr(module, n) for n in names.split()], ids=names.split())


def sessions_created_by(function, first, later):
    """How many sessions the calls with `later` create, once the calls with `first` have settled."""
    for _ in range(4):
        function(first)
    torch_ort.reset_stats()
    for argument in later:
        function(argument)
    return torch_ort.stats().sessions_created


@pytest.mark.parametrize("dtype", RELATIVE)
@each_of(
    torch,
    """expm1 log1p log2 log10 exp2 rsqrt tan asin acos atan sinh cosh tanh asinh acosh atanh sigmoid logit
    erf erfc erfinv lgamma digamma i0 sign round trunc frac nan_to_num angle isinf isnan relu frexp""",
)
def test_function_of_one_operand(function, dtype):
    assert_matches_cpu(function, FLOATS.to(dtype), **RELATIVE[dtype])


@each_of(torch.special, "erfcx ndtri entr log_ndtr i0e i1 i1e modified_bessel_k0 scaled_modified_bessel_k1")
def test_special_function(function):
    assert_matches_cpu(function, FLOATS, **RELATIVE[torch.float64])


@pytest.mark.parametrize("dtype", RELATIVE)
@each_of(
    torch,
    """floor_divide fmod remainder pow hypot atan2 logaddexp xlogy maximum minimum fmax fmin copysign
    nextafter""",
)
def test_function_of_two_operands(function, dtype):
    assert_matches_cpu(function, *pairs(FLOATS.to(dtype)), **RELATIVE[dtype])


@each_of(F, "elu selu softplus mish silu logsigmoid hardswish hardsigmoid leaky_relu softshrink hardshrink")
def test_activation(function):
    assert_matches_cpu(function, FLOATS.float(), **RELATIVE[torch.float32])
    assert_matches_cpu(function, FLOATS[FLOATS.isfinite()].float(), grad=True)


@pytest.mark.parametrize("dtype", RELATIVE)
@pytest.mark.parametrize("approximate", ["none", "tanh"])
def test_gelu(approximate, dtype):
    assert_matches_cpu(
        partial(F.gelu, approximate=approximate), FLOATS[FLOATS.isfinite()].to(dtype), grad=True
    )


@pytest.mark.parametrize("dtype", RELATIVE)
def test_logarithms_of_powers_are_whole(dtype):
    counts = torch.arange(11, dtype=dtype)
    assert_matches_cpu(lambda a, b: (a.log2(), b.log10()), 8**counts, 10**counts, rtol=0, atol=0)


@each_of(torch.special, "bessel_j0 bessel_j1 bessel_y0 bessel_y1")
def test_oscillating_bessel_function(function):
    assert_matches_cpu(function, FLOATS)


@each_of(torch.special, "chebyshev_polynomial_t shifted_chebyshev_polynomial_w laguerre_polynomial_l")
def test_polynomial(function):
    x, degrees = torch.linspace(-2, 2, 9).double(), torch.tensor([-1, 0, 1, 2.5, 20]).double()
    assert_matches_cpu(function, x[:, None], degrees)


def test_true_division_of_narrow_integers_by_a_large_number():
    assert_matches_cpu(lambda x: x.div(1000, rounding_mode=None), INTEGERS.to(torch.int8))


def test_zeta_near_a_pole():
    q = torch.tensor([-1e-20, -2.5, 1e-20, 3.0], dtype=torch.float64)
    assert_matches_cpu(lambda q: torch.special.zeta(3, q), q)


def test_signs_of_zero_and_nan():
    assert_matches_cpu(lambda x: (x.signbit(), x.new_ones(4).copysign(x)), torch.tensor([0, -0.0, NAN, -NAN]))


def test_clamp_propagates_nan():
    assert_matches_cpu(lambda x: (x.clamp(max=3), x.clamp(NAN), x.clamp(2, 1), F.relu6(x)), FLOATS.float())


@pytest.mark.parametrize("dtype", [torch.int64, torch.int8, torch.uint8])
@each_of(torch, "add mul pow maximum lt bitwise_xor bitwise_left_shift bitwise_right_shift")
def test_integers_are_exact_and_wrap(function, dtype):
    assert_matches_cpu(function, *pairs(INTEGERS.to(dtype)))


def test_integer_powers_are_exact():
    assert_matches_cpu(lambda x: (x**39, x**0, x**2, 3**x), INTEGERS)


@each_of(torch, "floor_divide fmod remainder gcd")
def test_integer_division(function):
    a, b = pairs(INTEGERS[:-1])
    assert_matches_cpu(function, a[b != 0], b[b != 0])


@pytest.mark.parametrize("dtype", [torch.int64, torch.int32])
def test_lowest_integer_over_minus_one_wraps(dtype):
    lowest = torch.iinfo(dtype).min
    x = torch.tensor([lowest], dtype=dtype, device="ort")
    results = x.div(-1, rounding_mode="trunc"), x // -1, x % -1, x.fmod(-1)
    assert [result.item() for result in results] == [lowest, lowest, 0, 0]


@pytest.mark.parametrize("divisor", [0, 256])
@each_of(torch, "floor_divide fmod remainder")
def test_division_by_zero_raises(function, divisor):
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        function(torch.ones(2, dtype=torch.uint8, device="ort"), divisor).cpu()


@pytest.mark.parametrize("function", [torch.clamp, F.hardtanh])
@pytest.mark.parametrize("dtype", [torch.uint8, torch.int8, torch.int32])
@pytest.mark.parametrize("bounds", [(-1, 2), (0, 300), (-1000, 1000), (-5, -1), (300, 400), (1, 2**40)])
def test_bounds_beyond_an_integer_dtype_do_as_this_release_does(function, dtype, bounds):
    def outcome(device):
        try:
            return function(torch.tensor([0, 1, 100], dtype=dtype, device=device), *bounds).tolist()
        except RuntimeError:
            return "refused"

    assert outcome("ort") == outcome("cpu")


@pytest.mark.parametrize(
    ("function", "dtype", "message"),
    [
        (lambda x: x.clamp(min=1000), torch.int8, "without overflow|outside"),
        (lambda x: x.add(x, alpha=1000), torch.int8, "without overflow"),
        (lambda x: x.masked_fill(x > 0, -1e9), torch.float16, "without overflow"),
        (lambda x: x**-1, torch.int64, "negative integer powers"),
        (lambda x: x & x, torch.float32, "not implemented"),
        (F.gelu, torch.int64, "not implemented"),
        (lambda x: x.masked_fill(x, 0), torch.float32, "boolean masks"),
    ],
)
def test_bad_arguments_raise(function, dtype, message):
    for device in ("cpu", "ort"):
        with pytest.raises(RuntimeError, match=message):
            function(torch.ones(2, dtype=dtype, device=device))


@pytest.mark.parametrize("on_device", [True, False])
def test_half_is_scaled_by_a_factor_beyond_its_range(on_device):
    def scale(x):
        factor = torch.tensor(65536.0, device=x.device if on_device else "cpu")
        return x * factor, x / factor

    assert_matches_cpu(scale, torch.tensor([0, 0.25, -0.5], dtype=torch.float16))


def test_operands_may_be_host_scalars():
    half, true = torch.tensor(0.5), torch.tensor(True)

    def function(x):
        chosen = torch.where(true, x, half), x.masked_fill(x > 0, half), torch.lerp(x, x * 2, half)
        return *chosen, half**x, half // x, torch.maximum(half, x), torch.copysign(half, x), x.ldexp(half)

    assert_matches_cpu(function, torch.randn(5))


def test_channels_last_is_kept():
    x = torch.randn(2, 3, 4, 5).contiguous(memory_format=torch.channels_last)

    def function(x):
        results = x.relu(), F.hardswish(x), x.abs() + 1, torch.where(x > 0, x, 0), x.masked_fill(x > 0, 1)
        return results, [result.stride() for result in results]

    assert_matches_cpu(function, x, grad=True)


def test_scalars_do_not_choose_the_session():
    x = torch.rand(8, device="ort")

    def step(rate):
        x.add(x, alpha=rate).addcmul(x, x, value=rate).lerp(x, rate).clamp(max=rate).mul(rate).cpu()

    assert sessions_created_by(step, 0.1, [1.0, 0.0, 0.9, -1.0]) == 0


def test_batch_size_does_not_choose_the_session():
    def step(batch):
        x, mask = torch.rand(batch, 4).to("ort"), torch.ones(1, 4, dtype=torch.bool).to("ort")
        F.gelu(torch.where(mask, x, x * 2).masked_fill(mask, 1) + x).relu().cpu()

    assert sessions_created_by(step, 3, [5, 1, 4]) == 0


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.float16])
def test_choosing_keeps_the_sign_of_a_zero(device, dtype):
    def signs(mask, x):
        return 1 / torch.where(mask, x, -x), 1 / x.masked_fill(mask, -0.0), 1 / x[0].where(mask[0], x[2])

    mask, x = torch.tensor([True, False, True, False]), torch.tensor([-0.0, -0.0, 0.0, 0.0], dtype=dtype)
    assert_matches_cpu(signs, mask, x, device=device)


@pytest.mark.parametrize("dtype", [torch.int8, torch.uint8, torch.int16, torch.int32])
def test_lcm_wraps(dtype):
    assert_matches_cpu(torch.lcm, *torch.tensor([[127, -100, 13, 32767], [3, 7, 11, 5]]).to(dtype))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
@pytest.mark.parametrize("exponent", [0.5, -0.5])
def test_roots_of_minus_infinity(dtype, exponent):
    assert_matches_cpu(lambda x: x**exponent, torch.tensor([-torch.inf, -0.0, 4.0], dtype=dtype))
