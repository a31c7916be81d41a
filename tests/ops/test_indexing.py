import pytest
import torch
import torch.nn.functional as F
from helpers import assert_matches_cpu

import torch_ort

aten = torch.ops.aten
nan, inf = torch.nan, torch.inf


def assign(x, key, value):
    x = x.clone()
    x[key] = value
    return x


def rows(x):
    return torch.tensor([True, False, True], device=x.device)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, i: x[i],
        lambda x, i: x[:, i - 3, i[:, None]],
        lambda x, i: x[i, :, i.int()],
        lambda x, i: x[..., i.cpu()],
        lambda x, i: x[i[:0]],
        lambda x, i: x[:, :0][i + 9],
        lambda x, i: x[x > 0],
        lambda x, i: x[x > 99],
        lambda x, i: x[rows(x).cpu(), :, i[:2]],
        lambda x, i: x[True, i],
        lambda x, i: assign(x, x > 0, 7),
        lambda x, i: assign(x, rows(x), x[:2] * 2),
        lambda x, i: assign(x, (rows(x), i[:2]), x[0, 0]),
        lambda x, i: assign(x, (slice(None), x[0] > 0), x[:, 0, :1]),
        lambda x, i: assign(x, (i[:2], slice(None), -i[:2]), x[0, :, 0]),
        lambda x, i: x.index_put((i,), x * 2, accumulate=True),
        lambda x, i: x.index_put((rows(x),), x[:2], accumulate=True),
        lambda x, i: x.index_add(1, i, x[:, :3], alpha=2),
        lambda x, i: x.index_fill(2, -i, 5),
        lambda x, i: x[:0, :0].index_fill(0, i, 5),
        lambda x, i: x.masked_scatter(x[0] > 0, x * 2),
        lambda x, i: x.masked_select(x[0] > 0),
        lambda x, i: x.put(-i, x[0, 0, :3], accumulate=True),
        lambda x, i: x.unfold(2, 3, 1),
    ],
)
def test_indexing_and_its_gradient(function):
    assert_matches_cpu(function, torch.randn(3, 4, 5), torch.tensor([2, 0, 2]), grad=True)


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.int64, torch.bfloat16, torch.complex64])
def test_accumulation_in_other_dtypes(dtype):
    def accumulate(x, i):
        return x.index_put((i,), x, accumulate=True), x.index_put((rows(x),), x[1], accumulate=True), x[i]

    x = torch.tensor([0, 200, 2**60 + 1]).to(dtype)
    assert_matches_cpu(accumulate, x, torch.tensor([2, 0, 2]), strict=not dtype.is_complex)


def test_many_repeated_indices_lose_no_update():
    index = torch.randint(3, (50_000,))
    assert_matches_cpu(lambda x, i: x[:3].index_put((i,), x, accumulate=True), torch.ones(50_000, 4), index)


@pytest.mark.parametrize("include_self", [True, False])
@pytest.mark.parametrize("how", ["amax", "amin", "mean", "prod"])
def test_scatter_reduce_propagates_nan(how, include_self):
    def reduce(x, index, source):
        return x.scatter_reduce(0, index, source, how, include_self=include_self)

    x, source = torch.tensor([nan, 1, 2, 3, nan]), torch.tensor([1, nan, 5, -inf, 2, nan])
    assert_matches_cpu(reduce, x, torch.tensor([0, 1, 1, 2, 3, 3]), source)


def test_assignment_under_a_mask_does_not_wait():
    x = torch.arange(4.0).to("ort")
    queued = x * 2
    runs = torch_ort._C.stats()["runs"]
    x[x > 1] = 9
    x[x < 2] = queued[2:]
    assert torch_ort._C.stats()["runs"] == runs
    assert x.tolist() == [4, 6, 9, 9]


@pytest.mark.parametrize("dim", [0, 1, 2])
def test_whole_slices_are_written_alike_by_every_provider(device, dim):
    def write(x, index):
        order = index[: x.shape[dim]].argsort(stable=True)[1:]
        return x.index_add(dim, index, x.index_select(dim, index)), x.index_copy(
            dim, order, x.narrow(dim, 0, len(order))
        )

    x = torch.randint(-9, 9, (7, 301, 130)).float()
    assert_matches_cpu(write, x, torch.randint(x.shape[dim], (400 if dim else 9,)), device=device)


@pytest.mark.parametrize("where", ["cpu", "ort"])
@pytest.mark.parametrize(
    ("function", "error"),
    [
        (lambda x, i: x[i + 3], IndexError),
        (lambda x, i: x[i - 4], IndexError),
        (lambda x, i: x[:0][i], IndexError),
        (lambda x, i: x[i.float()], IndexError),
        (lambda x, i: x[i.bool()], IndexError),
        (lambda x, i: x[i.repeat(2), i.repeat(3)], IndexError),
        (lambda x, i: assign(x, i + 3, 1), IndexError),
        (lambda x, i: assign(x, x > 0, x[0]), RuntimeError),
        (lambda x, i: F.embedding(i - 1, x), IndexError),
        (lambda x, i: F.embedding_bag(i + 3, x, i), RuntimeError),
        (lambda x, i: F.embedding_bag(i.repeat(3), x, i.new_tensor([0, 3, 1]), mode="sum"), RuntimeError),
        (lambda x, i: x.index_select(0, i - 1), IndexError),
        (lambda x, i: x.gather(0, i[None] - 1), RuntimeError),
        (lambda x, i: x.scatter(0, i[None] + 3, 1), RuntimeError),
        (lambda x, i: x.index_copy(0, i - 1, x[:1]), IndexError),
        (lambda x, i: x.index_fill(0, i + 3, 1), IndexError),
        (lambda x, i: x.take(i + 2**40), IndexError),
        (lambda x, i: x.masked_scatter(x > 0, x[0]), RuntimeError),
        (lambda x, i: x.repeat_interleave(i - 1, 0), RuntimeError),
        (lambda x, i: torch._assert_async(i) or x.cpu(), RuntimeError),
    ],
)
def test_bad_indices_raise(function, error, where):
    with pytest.raises(error):
        function(torch.ones(3, 2, device=where), torch.zeros(1, dtype=torch.int64, device=where)).cpu()


@pytest.mark.parametrize("options", [{}, {"padding_idx": 2}, {"scale_grad_by_freq": True}])
def test_embedding(device, options):
    indices, table = torch.randint(5, (4, 9)) ** 4, torch.randn(3000, 100)
    assert_matches_cpu(lambda i, w: F.embedding(i, w, **options), indices, table, device=device, grad=True)


@pytest.mark.parametrize("how", ["sum", "mean", "max"])
def test_embedding_bag_with_empty_bags_padding_and_nan(device, how):
    def bags(indices, table, offsets):
        return F.embedding_bag(indices, table, offsets, mode=how, padding_idx=3)

    table = torch.tensor([[1, nan], [1, 2], [-inf, -5], [9, 9]])
    indices, offsets = torch.tensor([1, 0, 3, 0, 1, 2, 3, 2]), torch.tensor([0, 2, 2, 6, 7])
    assert_matches_cpu(bags, indices, table, offsets, device=device, grad=True)


def test_new_sizes_need_no_new_session():
    def step(batch, length):
        table = torch.randn(11, 4).to("ort").requires_grad_()
        tokens = torch.randint(11, (batch, length)).to("ort")
        x = F.embedding(tokens, table) + table[torch.arange(length, device="ort")]
        x = F.dropout(torch.cat([x, F.pad(x, (0, 0, length, 1))], 1).tril(), 0.01 * length)
        x.backward(torch.ones_like(x))
        table.grad.cpu()

    with torch_ort.immediate():
        step(3, 5)
        step(2, 6)
        sessions = torch_ort.stats().sessions_created
        step(7, 9)
        assert torch_ort.stats().sessions_created == sessions
