import math
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from helpers import assert_matches_cpu

import torch_ort


def awkward(*shape):
    """Ties, NaNs, and windows of nothing but -inf."""
    x, dice = torch.randint(-2, 2, shape).float(), torch.rand(shape)
    return x.masked_fill(dice < 0.6, -math.inf).masked_fill(dice > 0.93, math.nan)


@pytest.mark.parametrize("with_indices", [False, True])
@pytest.mark.parametrize(
    ("pool", "shape"),
    [
        (partial(F.max_pool2d, kernel_size=2), (2, 3, 8, 35)),
        (partial(F.max_pool2d, kernel_size=3, stride=2, padding=1, ceil_mode=True), (3, 8, 20)),
        (partial(F.max_pool2d, kernel_size=2, stride=(1, 3), padding=1, dilation=2), (1, 2, 6, 29)),
        (partial(F.max_pool1d, kernel_size=2, stride=2, padding=1, ceil_mode=True), (2, 3, 5)),
        (partial(F.max_pool3d, kernel_size=(2, 1, 3), stride=1, padding=(1, 0, 1)), (1, 2, 3, 4, 9)),
        (partial(F.max_pool3d, kernel_size=2), (0, 2, 4, 4, 4)),
        (partial(F.adaptive_max_pool2d, output_size=(3, 9)), (2, 2, 7, 5)),
        (partial(F.adaptive_max_pool3d, output_size=2), (2, 3, 4, 5)),
    ],
)
def test_max_pool(pool, shape, with_indices, device):
    assert_matches_cpu(partial(pool, return_indices=with_indices), awkward(*shape), device=device, grad=True)


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16, torch.int64, torch.uint8])
def test_max_pool_in_other_dtypes(dtype):
    x = awkward(2, 7, 7) if dtype.is_floating_point else torch.randint(4, (2, 7, 7)) + 2**60
    assert_matches_cpu(lambda x: F.max_pool2d(x, 3, 2, 1, return_indices=True), x.to(dtype))


def test_window_that_steps_over_the_input(device):
    pool = partial(F.max_pool2d, kernel_size=2, stride=1, padding=1, dilation=2, return_indices=True)
    assert_matches_cpu(pool, torch.randn(1, 2, 1, 4), device=device)


@pytest.mark.parametrize("dims", [2, 3])
def test_fractional_max_pool(dims, device):
    def pool(x, samples):
        fractional = getattr(F, f"fractional_max_pool{dims}d")
        return fractional(x, 2, (3, 4, 2)[:dims], return_indices=True, _random_samples=samples.detach())

    assert_matches_cpu(
        pool, awkward(2, 3, *(7, 9, 6)[:dims]), torch.rand(2, 3, dims), device=device, grad=True
    )


def test_unpool(device):
    def there_and_back(x):
        return F.max_unpool2d(*F.max_pool2d(x, 2, return_indices=True), 2, output_size=x.shape)

    assert_matches_cpu(there_and_back, torch.randn(2, 3, 5, 6), device=device, grad=True)


@pytest.mark.parametrize("index", [-1, 4])
def test_unpool_refuses_a_bad_index(index, mode):
    x, indices = torch.ones(1, 1, 1).ort(), torch.tensor([[[index]]]).ort()
    with pytest.raises(RuntimeError, match="invalid max index"):
        F.max_unpool2d(x, indices, 2).cpu()


@pytest.mark.parametrize("ceil_mode", [False, True])
@pytest.mark.parametrize("options", [{}, {"count_include_pad": False}, {"divisor_override": 5}], ids=str)
def test_avg_pool(options, ceil_mode, device):
    x = torch.randn(2, 2, 8, 7)
    x[0, 0, 0, 0], x[1, 1, 7, 3] = math.nan, math.inf
    pool = partial(F.avg_pool2d, kernel_size=(3, 2), stride=2, padding=1, ceil_mode=ceil_mode, **options)
    assert_matches_cpu(pool, x, device=device, grad=True)


def test_avg_pool_of_integers_truncates():
    assert_matches_cpu(lambda x: F.avg_pool2d(x, 2), torch.randint(-9, 9, (2, 4, 4)))


@pytest.mark.parametrize("size", [(3, 9), (7, 5), (1, 2), (0, 2)])
def test_adaptive_avg_pool(size, device):
    x = torch.randn(2, 2, 7, 5)
    x[0, 0, 3, 3] = math.nan
    assert_matches_cpu(lambda x: F.adaptive_avg_pool2d(x, size), x, device=device, grad=0 not in size)


def test_integer_input_is_refused():
    with pytest.raises(NotImplementedError, match="not implemented for"):
        F.adaptive_max_pool2d(torch.ones(1, 4, 4, dtype=torch.int32, device=torch_ort.device()), 2)
