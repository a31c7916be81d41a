import math

import pytest
import torch
from helpers import assert_matches_cpu

nan, inf = math.nan, math.inf
DTYPES = [torch.float32, torch.float64, torch.float16]


def awkward(*shape, dtype=torch.float32):
    values = torch.tensor([nan, inf, -inf, torch.finfo(dtype).max, 0.0, -0.0, 1, 2], dtype=dtype)
    return values[torch.randint(len(values), shape)]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("descending", [False, True])
def test_sort_is_stable_with_nan_as_the_largest(device, dtype, descending):
    def sort(x):
        return [x.sort(stable=True, dim=dim, descending=descending) for dim in (0, 1)]

    assert_matches_cpu(sort, awkward(7, 300, dtype=dtype), device=device)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("k", [0, 1, 3, 40])
def test_topk_with_nan(dtype, k):
    assert_matches_cpu(lambda x: (x.topk(k)[0], x.topk(k, largest=False)[0]), awkward(5, 40, dtype=dtype))


@pytest.mark.parametrize("descending", [False, True])
def test_columns_as_long_as_a_vocabulary(descending):
    def rank(x):
        return x.sort(stable=True, dim=1, descending=descending), [
            x.topk(k, 1, descending)[0] for k in (50, 999)
        ]

    x = torch.randn(2, 30_000, 3) * 10.0 ** torch.randint(-44, 38, (30_000, 1))
    x[:, ::700] = awkward(2, 43, 3)
    assert_matches_cpu(rank, x, rtol=0, atol=0)


def test_sort_of_uint64_beyond_int64():
    x = torch.tensor([2**64 - 1, 5, 2**63, 0], dtype=torch.uint64)
    assert x.to("ort").argsort().tolist() == [3, 1, 2, 0]


def test_ranks_with_nan():
    x = awkward(20, 6)
    assert_matches_cpu(
        lambda x: (x.median(1), x.nanmedian(1), x.median(), x.nanmedian(), x.kthvalue(5)[0]), x
    )
    assert_matches_cpu(lambda x: (x.nanmedian(1).values, x.nanmedian()), torch.full((2, 6), nan))


def test_mode_is_the_smallest_of_the_most_frequent():
    assert_matches_cpu(lambda x: (x.mode(0), x.mode(1, keepdim=True)), torch.randint(4, (9, 8)))


@pytest.mark.parametrize("size", [0, 1, 255, 256, 5000])
@pytest.mark.parametrize("right", [False, True])
def test_searchsorted(size, right):
    sequence = torch.randint(-50, 50, (size,)).sort().values
    x = torch.cat([torch.arange(-52.0, 52, 0.5), torch.tensor([nan, inf, -inf])])
    assert_matches_cpu(
        lambda s, x: (torch.searchsorted(s, x, right=right), torch.bucketize(0.5, s)), sequence, x
    )


@pytest.mark.parametrize("candidates", [0, 5, 500])
def test_isin(candidates):
    wanted = torch.cat([awkward(20), torch.arange(-20.0, 20)]).view(6, 10)
    among = torch.cat([awkward(candidates // 2), torch.randint(-900, 900, (candidates // 2,))])
    assert_matches_cpu(lambda x, y: (torch.isin(x, y), torch.isin(x, y, invert=True)), wanted, among)
    assert_matches_cpu(torch.isin, torch.arange(9) + 2**60, torch.arange(candidates) * 2 + 2**60)


def test_histograms():
    assert_matches_cpu(lambda x: x.histc(7, -1, 2), torch.cat([awkward(30), torch.randn(500)]))
    assert_matches_cpu(lambda x: (x.histc(4), x[:0].histc(4)), torch.ones(3))
    assert_matches_cpu(
        lambda x, w: (x.bincount(), x.bincount(w, 20)), torch.randint(9, (50,)), torch.rand(50)
    )
    experts = torch.randint(8, (100,), dtype=torch.int32)
    assert experts.to("ort").histc(8, 0, 7).tolist() == experts.float().histc(8, 0, 7).tolist()


@pytest.mark.parametrize("function", [torch.unique, torch.unique_consecutive])
@pytest.mark.parametrize("dim", [None, 0, -1])
def test_unique(function, dim):
    def unique(x):
        return function(x, return_inverse=True, return_counts=True, dim=dim)

    assert_matches_cpu(unique, torch.randint(2, (30, 3)))
    assert_matches_cpu(unique, torch.tensor([3.0]))
    assert_matches_cpu(unique, torch.ones(0))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x.kthvalue(4), "k out of range"),
        (lambda x: x.topk(4), "k out of range"),
        (lambda x: torch.searchsorted(x, x, sorter=x.long() + 2).cpu(), "sorter index out of range"),
        (lambda x: (x / 0).histc().cpu(), "not finite"),
        (lambda x: (-x).long().bincount(), "non-negative"),
    ],
)
def test_bad_arguments(function, message):
    with pytest.raises(RuntimeError, match=message):
        function(torch.ones(3).to("ort"))
