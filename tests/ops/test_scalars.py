"""Numbers as arguments: zero factors, overflow, and overloads that take the number first."""

import math
import operator

import pytest
import torch
import torch.nn.functional as F
from helpers import assert_matches_cpu

PRODUCTS = [
    (torch.addmm, (9, 9), (9, 9), (9, 9)),
    (torch._addmm_activation, (3,), (3, 3), (3, 3)),
    (torch.addmv, (3,), (3, 3), (3,)),
    (torch.addbmm, (3, 3), (2, 3, 3), (2, 3, 3)),
    (torch.baddbmm, (3, 3), (2, 3, 3), (2, 3, 3)),
    (torch.baddbmm, (9,), (2, 9, 9), (2, 9, 9)),
    (torch.addr, (3, 3), (3,), (3,)),
]


@pytest.mark.parametrize("case", PRODUCTS, ids=lambda case: case[0].__name__)
@pytest.mark.parametrize("operand", [0, 1])
def test_a_factor_that_passes_through_zero_in_a_loop(case, operand):
    product, *shapes = case
    args = [torch.randn(shape) for shape in shapes]
    args[operand].view(-1)[0] = math.nan
    for alpha, beta in [(2.0, 3.0)] * 4 + [(0.0, 3.0), (2.0, 0.0), (0.0, 0.0), (2.0, 3.0)]:
        assert_matches_cpu(lambda *x, a=alpha, b=beta: product(*x, alpha=a, beta=b), *args)


WITH_A_NUMBER = {
    "add": lambda x, n: x.add(x, alpha=n),
    "sub_": lambda x, n: x.sub_(1, alpha=n),
    "addcmul": lambda x, n: x.addcmul(x, x, value=n),
    "pow": lambda x, n: x**n,
    "lerp": lambda x, n: x.lerp(x, n),
    "threshold": lambda x, n: F.threshold(x, 0, n),
    "hardshrink": lambda x, n: F.hardshrink(x, n),
    "elu": lambda x, n: F.elu(x, n),
    "addmm": lambda x, n: x.addmm(x, x, beta=n),
    "addmv": lambda x, n: x[0].addmv(x, x[0], alpha=n),
    "logit": lambda x, n: x.logit(n),
    "rrelu": lambda x, n: F.rrelu(-x, n, n),
    "linspace": lambda x, n: torch.linspace(0, n, 3, dtype=x.dtype, device=x.device),
    "linspace_start": lambda x, n: torch.linspace(n, 0, 3, dtype=x.dtype, device=x.device),
    "linspace_one": lambda x, n: torch.linspace(n, 0, 1, dtype=x.dtype, device=x.device),
    "fill": lambda x, n: x.fill_(n),
    "fill_one": lambda x, n: x[0, 0].fill_(n),
    "where": lambda x, n: torch.where(x < 0, x, -n),
}


@pytest.mark.parametrize("name", WITH_A_NUMBER)
@pytest.mark.parametrize(
    ("dtype", "number"),
    [(torch.half, 65504.0), (torch.half, 1e5), (torch.bfloat16, 1e39), (torch.float, 1e39)],
)
def test_a_number_that_overflows(name, dtype, number):
    def run(x):
        try:
            return WITH_A_NUMBER[name](x, number)
        except RuntimeError as error:
            assert "without overflow" in str(error)
            return None

    assert_matches_cpu(run, torch.ones(2, 2, dtype=dtype))


@pytest.mark.parametrize("op", [torch.add, torch.sub, torch.mul, torch.div, torch.remainder])
@pytest.mark.parametrize(
    ("dtype", "number"), [(torch.half, 65540), (torch.half, 2049), (torch.bfloat16, 257)]
)
def test_only_a_single_factor_or_divisor_escapes_rounding_to_16_bits(op, dtype, number):
    def apply(x):
        others = [torch.tensor(n, device=x.device) for n in (float(number), [number], [number] * 4)]
        return [op(x, number), *(op(x, n) for n in others), *(op(n, x) for n in others)]

    assert_matches_cpu(apply, torch.tensor([0.5, -6000, 3, 1.5], dtype=dtype), rtol=0, atol=0)


@pytest.mark.parametrize("op", [operator.mod, operator.pow])
@pytest.mark.parametrize(("dtype", "number"), [(torch.half, 1e5), (torch.half, 2049), (torch.bfloat16, 257)])
def test_a_number_that_comes_first_is_rounded_to_16_bits(op, dtype, number):
    assert_matches_cpu(lambda x: op(number, x), torch.tensor([0.5, 3, 7], dtype=dtype), rtol=0, atol=0)


def test_a_margin_that_overflows():
    x, target = torch.ones(2, 2, device="ort"), torch.tensor([0, 1], device="ort")
    with pytest.raises(RuntimeError, match="without overflow"):
        F.multi_margin_loss(x, target, margin=1e39)


def test_a_negative_end_of_unsigned_steps_wraps():
    assert_matches_cpu(lambda x: torch.linspace(0, -1, 3, out=x), torch.zeros(3, dtype=torch.uint8))


@pytest.mark.parametrize("number", [3, 3.0, 2.5, math.nan])
@pytest.mark.parametrize("size", [0, 5, 100])
@pytest.mark.parametrize("dtype", [torch.int64, torch.half, torch.bfloat16])
def test_whether_a_number_is_in_a_tensor(number, size, dtype):
    def find(x):
        return torch.isin(number, x), torch.isin(number, x, invert=True, out=x.new_empty(0, dtype=torch.bool))

    assert_matches_cpu(find, torch.arange(size).to(dtype))
