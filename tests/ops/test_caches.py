"""Attention over caches of keys and values, which are neither repeated for their heads nor copied."""

import math

import pytest
import torch
import torch.nn.functional as F

import torch_ort
from torch_ort.testing import stage

dtypes = pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
BATCH, HEADS, SHARING, WIDTH = 2, 2, 3, 24


def repeated(x):
    return x[:, :, None].expand(-1, -1, SHARING, -1, -1).flatten(1, 2)


def attend(query, keys, values, mask=None):
    return F.scaled_dot_product_attention(query, repeated(keys), repeated(values), mask)


def token(where, dtype, count=1):
    """A query, a key and a value."""
    heads = HEADS * SHARING, HEADS, HEADS
    return [torch.randn(BATCH, count, n, WIDTH).to(where, dtype).transpose(1, 2) for n in heads]


def assert_same_as_cpu(program, dtype=torch.float32):
    """`program(where)` yields tensors, each after a flush of its own. Gives the nodes of the graphs."""

    def run(where):
        torch.manual_seed(0)
        return [x.to("cpu", copy=True) for x in program(where)]

    with torch_ort.strict(), stage("fused"), torch_ort.capture() as graphs:
        actual = run("ort")
    allowed = max(1e-5, 4 * torch.finfo(dtype).eps)
    torch.testing.assert_close(actual, run("cpu"), rtol=allowed, atol=allowed, equal_nan=True)
    return [graph.provider_nodes for graph in graphs]


class Growing:
    def __init__(self, keys, values):
        self.keys, self.values = keys.contiguous(), values.contiguous()

    def step(self, query, key, value):
        self.keys, self.values = torch.cat([self.keys, key], 2), torch.cat([self.values, value], 2)
        return attend(query, self.keys, self.values)


@dtypes
@pytest.mark.parametrize("start", [2, 250, 600])
def test_a_growing_cache(start, dtype):
    def program(where):
        cache = Growing(*token(where, dtype, start)[1:])
        yield cache.keys
        for count in [1] * 40 + [3, 20, 1]:
            yield cache.step(*token(where, dtype, count))
        yield from (cache.keys, cache.values)

    for nodes in assert_same_as_cpu(program, dtype)[-4:]:
        assert (nodes["AppendRows"], nodes["Concat"], nodes["Expand"]) == (2, 0, 0)


def test_caches_that_grow_from_one_are_independent():
    def program(where):
        cache, earlier = Growing(*token(where, torch.float32, 5)[1:]), []
        for _ in range(6):
            yield cache.step(*token(where, torch.float32))
            earlier.append(Growing(cache.keys, cache.values))
        earlier[2].keys.mul_(2)
        earlier[3].values[:, :, -1] = 7
        for branch in [*earlier, cache] * 2:
            yield branch.step(*token(where, torch.float32))
        yield from (branch.keys for branch in earlier)

    assert_same_as_cpu(program)


@pytest.mark.parametrize(
    "change", [lambda x: x.flip(0), lambda x: x[:, :, :-1], lambda x: x[:, :, 1:], lambda x: x.clone()]
)
def test_a_cache_that_is_reordered_or_cut(change):
    def program(where):
        cache = Growing(*token(where, torch.float32, 5)[1:])
        for turn in range(12):
            yield cache.step(*token(where, torch.float32))
            if turn % 3 == 2:
                cache.keys, cache.values = change(cache.keys), change(cache.values)
        yield cache.keys

    assert_same_as_cpu(program)


@dtypes
@pytest.mark.parametrize("special", [1.0, math.nan, math.inf])
def test_a_static_cache(dtype, special):
    def program(where):
        keys, values = (torch.zeros(BATCH, HEADS, 300, WIDTH, dtype=dtype).to(where) for _ in range(2))
        for turn, places in enumerate([range(20), [20], [21], [299, 22], [5], [23, 24, 25], [26]]):
            query, key, value = token(where, dtype, len(places))
            if turn == 4:
                value[0, 0, 0, 3] = special
            index = torch.tensor(places).to(where)
            keys.index_copy_(2, index, key), values.index_copy_(2, index, value)
            yield attend(query, keys, values, torch.arange(300).to(where) <= index[:, None])
        yield from (keys, values)

    for nodes in assert_same_as_cpu(program, dtype):
        assert (nodes["WriteRows"], nodes["Expand"]) == (2, 0)


def test_a_static_cache_keeps_its_rows_when_a_place_is_out_of_range():
    keys, values = (torch.ones(BATCH, HEADS, 8, WIDTH, device="ort") for _ in range(2))
    query, key, value = token("ort", torch.float32)
    index = torch.tensor([8]).to("ort")
    with pytest.raises(IndexError, match="8"), stage("fused"):
        attend(query, keys.index_copy_(2, index, key), values.index_copy_(2, index, value)).cpu()
    assert keys.cpu().eq(1).all() and values.cpu().eq(1).all()


def test_heads_that_are_repeated_in_another_order_are_not_taken_for_shared():
    def program(where):
        query, keys, values = token(where, torch.float32, 4)
        tiled = [x[:, None].expand(-1, SHARING, -1, -1, -1).flatten(1, 2) for x in (keys, values)]
        yield F.scaled_dot_product_attention(query, *tiled)
        yield F.scaled_dot_product_attention(query, repeated(keys), tiled[1])

    assert_same_as_cpu(program)
