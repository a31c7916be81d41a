import itertools
import math

import pytest
import torch
from helpers import assert_matches_cpu

import torch_ort

ORDERS = list(itertools.permutations(range(3)))


def stored_as(order, *shape):
    return torch.empty_permuted(shape, order).normal_()


@pytest.mark.parametrize("first", ORDERS)
@pytest.mark.parametrize("second", ORDERS)
def test_bmm_in_every_layout(first, second):
    # Later sizes reuse the graph that was built for the first.
    for count, rows, inner, columns in [(2, 3, 4, 5), (1, 3, 4, 5), (2, 1, 4, 5), (2, 3, 1, 5), (2, 3, 4, 1)]:
        a, b = stored_as(first, count, rows, inner), stored_as(second, count, inner, columns)
        assert_matches_cpu(torch.bmm, a, b)


def test_a_transposed_operand_is_not_copied():
    a, b = torch.randn(2, 4, 3).to("ort"), torch.randn(2, 5, 4).to("ort")
    with torch_ort.immediate():
        torch_ort.reset_stats()
        torch.baddbmm(a[0, 0, 0], a.mT, b.mT, beta=0)
        torch.addmm(b[0, 0, :1], a[0].T, b[0].T)
    nodes = torch_ort.stats().provider_nodes
    assert nodes["FusedMatMul"] == nodes["Gemm"] == 1 and "Transpose" not in nodes


@pytest.mark.parametrize("batch", [1, 2])
def test_attention_products_in_one_graph(device, batch):
    def attend(q, k):
        q, k = (x.view(batch, -1, 3, 4).transpose(1, 2) for x in (q, k))
        return q @ k.mT @ k

    for length in (5, 5, 5, 5, 4, 1):
        q, k = torch.randn(2, batch, length, 12)
        assert_matches_cpu(attend, q, k, device=device, grad=True, rtol=1e-5, atol=1e-4)


def test_bmm_with_a_repeated_matrix():
    def products(x, w):
        w = w.expand(3, 4, 4)
        return x.bmm(w), w.bmm(x.mT), w.bmm(w.mT), x.transpose(0, 1).contiguous().transpose(0, 1).bmm(w)

    assert_matches_cpu(products, torch.randn(3, 2, 4), torch.randn(4, 4))


def every_product(a, b, c):
    return (
        *(a[0] @ b[0], a @ b, a[0] @ b[0].sum(1, dtype=b.dtype), a.flatten().dot(a.flatten())),
        *(c.addmm(a[0], b[0], beta=2, alpha=3), c.baddbmm(a, b, beta=-1), c.addbmm(a, b, alpha=2)),
    )


@pytest.mark.parametrize("sizes", [(3, 0, 2), (0, 4, 2), (3, 4, 0)])
def test_empty_products(device, sizes):
    rows, inner, columns = sizes
    operands = torch.ones(2, rows, inner), torch.ones(2, inner, columns), torch.randn(columns)
    assert_matches_cpu(every_product, *operands, device=device)


@pytest.mark.parametrize("dtype", [torch.int8, torch.int32, torch.int64])
def test_integer_products_wrap(dtype):
    limits = torch.iinfo(dtype)
    a, b, c = (torch.randint(limits.min, limits.max, s, dtype=dtype) for s in [(2, 3, 4), (2, 4, 5), (5,)])
    assert_matches_cpu(every_product, a, b, c)


def test_int_mm_does_not_saturate():
    a, b = torch.full((3, 64), 127, dtype=torch.int8), torch.full((64, 5), -128, dtype=torch.int8)
    assert torch._int_mm(a.to("ort"), b.to("ort")).tolist() == [[-127 * 128 * 64] * 5] * 3


def test_beta_zero_ignores_nan():
    def products(c, a):
        return c.addmm(a[0], a[1], beta=0), c.baddbmm(a, a, beta=0), c.addmv(a[0], a[1, 0], beta=0)

    assert_matches_cpu(products, torch.full((3,), math.nan), torch.randn(2, 3, 3))


@pytest.mark.parametrize("use_gelu", [False, True])
def test_addmm_activation(use_gelu):
    operands = torch.randn(5), torch.randn(3, 4), torch.randn(4, 5)
    assert_matches_cpu(lambda *xs: torch._addmm_activation(*xs, use_gelu=use_gelu), *operands)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x @ x, "cannot be multiplied"),
        (lambda x: x @ x.T.double(), "same dtype"),
        (lambda x: x.bool() @ x.T.bool(), "not implemented for"),
        (lambda x: x.addmm(x, x.T), "cannot be expanded|must match"),
        (lambda x: x @ x[:, 0], "size mismatch"),
        (lambda x: x[0] @ x[:, 0], "inconsistent tensor size"),
    ],
)
def test_bad_arguments(function, message):
    with pytest.raises(RuntimeError, match=message):
        function(torch.ones(2, 3).to("ort"))
