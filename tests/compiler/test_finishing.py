"""A product takes over the scales and the sums that follow it, and rounds as they do."""

import pytest
import torch
import torch.nn.functional as F
from watching import SPECIAL, compiled

EXACT = {"rtol": 0, "atol": 0}


def operands(rows, dtype=torch.float32):
    """The product is exact, and each step after it is not."""
    x, weight = (torch.randint(-2, 3, shape).float() for shape in [(2, rows, 130), (70, 130)])
    scale, bias, skip = torch.randn(70), torch.randn(70), torch.randn(2, rows, 70)
    scale[:7] = bias[5:12] = skip[0, 0, 10:17] = torch.tensor(SPECIAL)
    return [t.to(dtype) for t in (x, weight, scale, bias, skip)]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("rows", [1, 6, 200])
def test_a_scale_a_bias_and_a_residual(rows, dtype):
    def layer(x, weight, scale, bias, skip):
        return -skip + (F.linear(x, weight) * scale + bias)

    change = compiled(layer, *operands(rows, dtype), **EXACT).change("finish_products")
    assert (change["Mul"], change["Add"]) == (-1, -2)


@pytest.mark.parametrize(
    "finish",
    [
        lambda y, scale, skip: y * -skip,
        lambda y, scale, skip: y + y,
        lambda y, scale, skip: (y, y * scale),
        lambda y, scale, skip: y.view(2, 70, 3) * scale[:3],
        lambda y, scale, skip: y + -skip[0],
        lambda y, scale, skip: y + -skip[..., :1],
        lambda y, scale, skip: y[:1] + -skip,
        lambda y, scale, skip: y.int() * scale,
        lambda y, scale, skip: y.half().bfloat16() * scale,
        lambda y, scale, skip: skip.add_(y),
    ],
)
def test_near_misses(finish):
    def layer(x, weight, scale, bias, skip):
        return finish(F.linear(x, weight), scale, skip)

    assert not compiled(layer, *operands(3), **EXACT).change("finish_products")
