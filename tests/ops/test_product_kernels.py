"""Matrix products and convolutions of random sizes, which take every way through csrc/kernels/gemm.cpp."""

import math
import random

import pytest
import torch
import torch.nn.functional as F
from helpers import run_python

import torch_ort
from torch_ort.testing import stage


def integers(*shape):
    """Their sums of products are exact in any order."""
    return torch.randint(-2, 3, shape).float()


def assert_exact(function, *args):
    with torch_ort.strict(), stage("fused"):
        actual = function(*(x.to("ort") for x in args))
    torch.testing.assert_close([y.cpu() for y in actual], function(*args), rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_products(dtype):
    rng = random.Random(0)

    def matrix(rows, columns):
        return integers(rows, columns) if rng.random() < 0.5 else integers(columns, rows).t()

    def product(a, b, c):
        if a.is_cpu:  # In 16 bits cpu may round its partial sums.
            return [(a.float() @ b.float() + c.float()).to(dtype)]
        return [torch.addmm(c, a, b)]

    for _ in range(80):
        rows, depth, columns = (rng.randint(1, rng.choice([4, 9, 70, 300, 1100])) for _ in range(3))
        addend = integers(*rng.choice([(columns,), (rows, columns), (rows, 1), ()]))
        a, b = matrix(rows, depth), matrix(depth, columns)
        a[-1, -1], b[0, 0] = rng.choice([1, math.inf]), rng.choice([1, math.nan])
        assert_exact(product, a.to(dtype), b.to(dtype), addend.to(dtype))


def random_convolution(rng, dims):
    """Its input, its filters, and the other arguments of `torch.convolution`."""
    groups, is_transposed = rng.choice([1, 1, 1, 2, 19]), rng.random() < 0.25
    channels, filters = (rng.choice([1, 3, 16, 24, 32, 45, 70] if groups < 3 else [1, 2]) for _ in range(2))
    taps, stride, dilation = (rng.choices(sizes, k=dims) for sizes in ([1, 2, 3, 3], [1, 1, 2, 3], [1, 1, 2]))
    if rng.random() < 0.15:
        taps = stride = [1] * dims
    padding = [rng.randrange(n // 2 + (not is_transposed or n % 2)) for n in taps]
    plane = [
        (n - 1) * d + rng.randint(1, [300, 26, 7][dims - 1]) for n, d in zip(taps, dilation, strict=True)
    ]
    x = integers(rng.choice([1, 2, 9]), groups * channels, *plane)
    weight = integers(
        *([groups * channels, filters] if is_transposed else [groups * filters, channels]), *taps
    )
    if dims == 2 and rng.random() < 0.3:
        x, weight = (t.contiguous(memory_format=torch.channels_last) for t in (x, weight))
    return x, weight, (stride, padding, dilation, is_transposed, [0] * dims, groups)


@pytest.mark.parametrize("dims", [1, 2, 3])
def test_convolutions_and_their_gradients(dims):
    rng = random.Random(dims)
    for _ in range(50):
        x, weight, options = random_convolution(rng, dims)

        def convolve(x, weight, options=options):
            y = torch.convolution(x, weight, None, *options)
            gradients = torch.ops.aten.convolution_backward(y.sign(), x, weight, None, *options, [1, 1, 0])
            return [y, *gradients[:2]]

        assert_exact(convolve, x, weight)


@pytest.mark.parametrize("special", [1, math.nan, math.inf, -math.inf])
@pytest.mark.parametrize(("filters", "groups", "taps"), [(32, 1, 3), (5, 1, 3), (32, 1, 1), (32, 32, 3)])
def test_the_steps_that_finish_a_convolution(filters, groups, taps, special):
    def block(x, weight, bias, mean, gain, skip):
        y = F.conv2d(F.pad(x, [taps // 2] * 4), weight, bias, groups=groups)
        return [F.relu6(F.batch_norm(y, mean, gain * 0 + 3, gain, bias, eps=1.0) + skip)]

    x = integers(3, 32, 13, 11)
    x[1, 4, 0, 0] = x[2, -1, -1, -1] = special
    vectors = integers(3, filters)
    assert_exact(
        block, x, integers(filters, 32 // groups, taps, taps), *vectors, integers(3, filters, 13, 11)
    )


@pytest.mark.parametrize("instructions", ["baseline", "avx2"])
def test_with_narrower_vectors(instructions):
    arguments = [__file__, "-q", "-p", "no:cacheprovider", "-k", "test_products or gradients"]
    run_python(
        f"import pytest; raise SystemExit(pytest.main({arguments}))", env={"TORCH_ORT_SIMD": instructions}
    )
