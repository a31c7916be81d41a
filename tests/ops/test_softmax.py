import math

import pytest
import torch
import torch.nn.functional as F
from helpers import assert_matches_cpu

SOFTMAXES = [torch.softmax, torch.log_softmax, torch.ops.aten._safe_softmax]


def hard_rows(length):
    x = torch.randn(8, length) * 3
    x[0], x[1, -1], x[2, 0], x[3, length // 2] = -math.inf, math.nan, math.inf, -math.inf
    x[4], x[4, 0] = -math.inf, math.nan
    x[5] += 1e4
    x[6] = torch.finfo(x.dtype).min
    return x


@pytest.mark.parametrize("function", SOFTMAXES)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_infinities_and_nan(function, dtype, device):
    for length in (1, 5, 16, 37, 2500):
        x = hard_rows(length).to(dtype)
        assert_matches_cpu(lambda x: function(x, -1), x, device=device, grad=length < 100)
    assert_matches_cpu(lambda x: function(x, 0), hard_rows(5).to(dtype).t(), device=device, grad=True)


@pytest.mark.parametrize("function", SOFTMAXES)
@pytest.mark.parametrize("shape", [(), (0, 3), (3, 0)])
def test_no_dims_and_no_elements(function, shape):
    assert_matches_cpu(lambda x: function(x, -1), torch.randn(shape), grad=True)


@pytest.mark.parametrize(("mask_type", "shape"), [(0, (4, 4)), (1, (2, 4)), (2, (2, 3, 4, 4))])
def test_masked_softmax(mask_type, shape):
    x, mask = torch.randn(2, 3, 4, 4), torch.rand(shape) < 0.5
    assert_matches_cpu(lambda x, m: torch._masked_softmax(x, m, 3, mask_type), x, mask, grad=mask_type == 2)


def test_integers_are_refused():
    with pytest.raises(NotImplementedError, match="not implemented for"):
        F.softmax(torch.ones(3, dtype=torch.int64, device="ort"), 0)
