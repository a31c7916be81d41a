"""The kernels that run along a dim, at the sizes where their loops change, and with special values."""

import math

import pytest
import torch
from helpers import assert_matches_cpu
from watching import SPECIAL, compiled

EXACT = {"rtol": 0, "atol": 0}
# Short, narrow, wider than a tile, and tall enough to be cut into bands.
TABLES = [
    (5, 1, 1),
    (3, 31, 1),
    (3, 77, 1),
    (2, 70, 3),
    (2, 33, 16),
    (2, 40, 17),
    (2, 9, 700),
    (1, 150001, 1),
]
TABLES += [(1, 30011, 7), (1, 900, 300)]


def tied(shape, specials=()):
    x = torch.randint(-300, 300, shape).float()
    x.view(-1)[torch.randint(x.numel(), [len(specials)])] = torch.tensor(specials)
    return x


@pytest.mark.parametrize("specials", [(), (math.inf, -math.inf), (math.nan, math.nan, math.inf)])
@pytest.mark.parametrize("shape", TABLES)
def test_extremes_and_their_first_indices(shape, specials):
    def extremes(x):
        return x.amax(1), x.amin(1), *x.max(1), x.argmin(1), x.max()

    ops = compiled(extremes, tied(shape, specials), **EXACT)[-1].ops
    assert {"Extreme", "ExtremeIndex"} <= set(ops) and not {"ReduceMax", "ArgMax"} & set(ops)


@pytest.mark.parametrize("height", [2, 32, 33, 95])
def test_an_extreme_is_found_in_every_row(height):
    for value in (1, math.nan):
        x = torch.zeros(height, height).fill_diagonal_(value)
        assert_matches_cpu(lambda x: (*x.max(1), *x.max(0), *x[..., None].repeat(1, 1, 3).max(1)), x)


@pytest.mark.parametrize("dims", [(0, 2), (0, 1, 3), (1, 2), (0, 3)])
def test_extremes_over_several_dims(dims):
    x = tied((3, 4, 5, 6), [math.nan])
    compiled(lambda x: (x.amax(dims), x.permute(2, 0, 3, 1).amin(dims, keepdim=True)), x, **EXACT)


@pytest.mark.parametrize("shape", TABLES)
def test_running_sums_and_products(shape):
    x = 1 + torch.randn(shape) / 100
    ops = compiled(lambda x: (x.cumsum(1), x.cumprod(1), (x > 1).cumsum(1), (x * 3).long().cumprod(1)), x)[
        -1
    ].ops
    assert "CumSum" not in ops


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64])
def test_running_through_special_values(dtype):
    x = torch.cartesian_prod(*[torch.tensor([*SPECIAL, 2.0])] * 2).to(dtype)
    compiled(lambda x: (x.cumsum(1), x.cumprod(1), x.T.contiguous().cumprod(0)), x)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.float64, torch.int8, torch.int64])
@pytest.mark.parametrize("size", [1, 2, 7, 64, 300])
def test_searching(size, dtype):
    def search(rows, x):
        places = [torch.searchsorted(rows, x, right=right) for right in (False, True)]
        return *places, torch.bucketize(x, rows[0]), torch.isin(x, rows[1].flip(0)), torch.isin(rows, x)

    specials = (math.nan, math.inf, -math.inf, -0.0) if dtype.is_floating_point else ()
    rows, x = (tied(shape, specials).to(dtype) for shape in [(3, size), (3, 5000)])
    ops = compiled(search, rows.sort().values, x, **EXACT)[-1].ops
    assert {"Bisect", "IsIn"} <= set(ops)


def test_membership_of_integers_far_apart():
    ends = torch.iinfo(torch.int64)
    x = torch.tensor([ends.min, ends.min + 1, -1, 0, 1, 2, 10**12, ends.max - 1, ends.max])
    for picks in ([0, 8], [0, 1], [7, 8], [2, 4], [3, 6]):
        assert_matches_cpu(torch.isin, x, x[picks])


def test_counts_stay_exact_past_the_digits_of_a_float():
    for size in (1000, 2**24, 2**24 + 1):
        assert torch.ones(size, dtype=torch.bool, device="ort").sum().item() == size


@pytest.mark.parametrize("name", ["softmax", "log_softmax", "logsumexp"])
def test_softmax_down_columns(name):
    x = torch.randn(3, 6, len(SPECIAL) + 2) * 10
    x[0, 2, 2:], x[1, :, 2:] = torch.tensor(SPECIAL), torch.tensor(SPECIAL)
    ops = compiled(lambda x: getattr(x.clone(), name)(1), x)[-1].ops
    assert "Extreme" in ops
    assert_matches_cpu(lambda x: getattr(x, name)(1), x[2], grad=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int64, torch.bool])
def test_every_other_column_is_read_by_strides(dtype):
    def interleave(x):
        return torch.cat([x[:, 1::2], x[1:5, ::2].repeat(2, 1), x[:, 2:8]]), x[:, 3].clone()

    assert "ReadStrided" in compiled(interleave, (tied((8, 12)) % 3).to(dtype), **EXACT)[-1].ops


@pytest.mark.parametrize("dims", [(0,), (2,), (1, 2), (0, 2), (0, 1, 2)])
@pytest.mark.parametrize("shape", [(3, 4, 5), (1, 7, 1), (40, 30, 50)])
def test_a_flip_is_read_by_strides(shape, dims):
    passes = compiled(lambda x: (x.flip(dims) + 1, x.mT.long().flip(dims)), tied(shape), **EXACT)
    assert "Slice" not in passes[-1].ops
