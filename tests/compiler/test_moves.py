"""What reads and writes at indices and at strides become, and that they keep their values."""

import pytest
import torch
import torch.nn.functional as F
from helpers import assert_matches_cpu, run_python
from watching import SPECIAL, compiled, fresh_device, on_test_provider, watched

import torch_ort
from torch_ort.testing import stage

EXACT = {"rtol": 0, "atol": 0}
DTYPES = [torch.bool, torch.uint8, torch.int16, torch.bfloat16, torch.float32, torch.float64, torch.int64]


def last(passes):
    return passes[-1].ops


def special(*shape):
    """Small integers, whose sums are exact in any order, and values that are not finite."""
    x = torch.randint(-4, 5, shape).float()
    x.view(-1)[torch.randperm(x.numel())[:5]] = torch.tensor(SPECIAL[:5])
    return x


SPREADS = {
    "column": lambda i: i[0, :, 0].view(1, -1, 1).expand(3, -1, 5),
    "repeated": lambda i: i[0, :, 0].view(1, -1, 1).repeat(3, 1, 5),
    "batched": lambda i: i[:, :, :1].expand(-1, -1, 5),
    "one": lambda i: i[:1, :1, :1].expand(3, 9, 5),
}
NEAR_MISSES = {
    "full": lambda i: i,
    "row": lambda i: i[:, :1].expand(-1, 9, -1),
    "tiled": lambda i: i[:, :3, :1].repeat(1, 3, 5),
    "narrower": lambda i: i[:2, :, :1].expand(-1, -1, 4),
}


@pytest.mark.parametrize("spread", [*SPREADS, *NEAR_MISSES])
@pytest.mark.parametrize("include_self", [True, False])
@pytest.mark.parametrize("how", ["sum", "mean", "prod", "amax", "amin"])
def test_an_index_of_slices_is_never_spread(how, include_self, spread):
    def reduce(x, index, source):
        index = (SPREADS | NEAR_MISSES)[spread](index)
        return x.scatter_reduce(1, index, source, how, include_self=include_self).gather(1, index)

    passes = compiled(reduce, special(3, 7, 5), torch.randint(6, (3, 9, 5)), special(3, 9, 5))
    assert ("ScatterElements" in last(passes)) == (spread in NEAR_MISSES)
    assert spread in NEAR_MISSES or not {"GatherElements", "Tile"} & set(last(passes))


@pytest.mark.parametrize("spread", SPREADS)
@pytest.mark.parametrize("how", ["sum", "mean", "amax"])
def test_gradients_through_an_index_of_slices(device, how, spread):
    def reduce(x, index, source):
        index = SPREADS[spread](index)
        return x.scatter_reduce(1, index, source, how, include_self=False), x.gather(1, index)

    arguments = torch.randn(3, 7, 5), torch.randint(6, (3, 9, 5)), torch.randn(3, 9, 5).round()
    assert_matches_cpu(reduce, *arguments, device=device, grad=True)


@pytest.mark.parametrize("dtype", DTYPES)
def test_slices_of_every_dtype(dtype):
    def move(x, index):
        spread = index[:, None].expand(-1, 3)
        rows = x.gather(0, spread)
        return rows, x.scatter_add(0, spread, rows), x.scatter(0, spread, 1), x[:, index % 3]

    x = torch.randint(-3, 9, (6, 3)).to(dtype)
    compiled(move, x + 2**62 if dtype == torch.int64 else x, torch.tensor([5, 0, 5, 2]), **EXACT)


@pytest.mark.parametrize("bad", [-1, 4, 2**40])
@pytest.mark.parametrize("at", ["alone", "fused"])
def test_a_bad_index_of_slices_is_named_and_loses_nothing(at, bad):
    x, index = torch.ones(4, 3, device="ort"), torch.tensor([[1], [bad]]).to("ort").expand(-1, 3)
    for use in (lambda: x.scatter_add_(0, index, x * 2), lambda: x.gather(0, index) * 2):
        with pytest.raises(RuntimeError, match=f"index {bad} is out of bounds"), stage(at):
            use()
        assert x.tolist() == [[1] * 3] * 4


def pass_messages(x, edges, factors):
    return torch.zeros_like(x).index_add_(0, edges[1], x[edges[0]] * factors)


@pytest.mark.parametrize(
    ("shape", "is_joined"),
    [
        ((), True),
        ((900, 1, 1), True),
        ((900, 4, 1), True),
        ((4, 1), True),
        ((900, 1, 9), False),
        ((9,), False),
    ],
)
def test_messages_are_not_stored(shape, is_joined):
    edges, factors = torch.randint(400, (2, 900)), torch.randn(shape)
    arguments = special(400, 4, 9) * torch.rand(400, 4, 9), edges, factors.where(factors < 1, 0)
    assert ("GatherRows" not in last(compiled(pass_messages, *arguments, **EXACT))) == is_joined
    compiled(pass_messages, *arguments, device=on_test_provider(), **EXACT)


def test_messages_that_are_needed_again_are_stored():
    def both(x, edges):
        messages = x[:, edges[0]] * 3
        return messages, x.index_add(1, edges[1], messages), x.index_add(1, edges[0], x[:, edges[1]])

    assert last(compiled(both, special(3, 8, 5), torch.randint(8, (2, 30)), **EXACT))["GatherRows"] == 1


@pytest.mark.parametrize("mode", ["sum", "mean"])
def test_bags_and_their_gradient_store_no_rows(mode):
    def bags(table, indices):
        y = F.embedding_bag(indices, table.requires_grad_(), mode=mode, padding_idx=2)
        return y, torch.autograd.grad(y, table, y.detach())

    assert "GatherRows" not in last(compiled(bags, special(9, 6), torch.randint(9, (5, 4))))


def test_sums_at_indices_do_not_depend_on_the_threads():
    code = """
        import sys, torch, torch_ort
        torch.set_num_threads(int(sys.argv[1]))
        torch.manual_seed(0)
        x, index, rows = torch.randn(3001, 40), torch.randint(3001, (20_000,)), torch.randn(20_000, 40)
        result = x.to("ort").index_add(0, index.to("ort"), rows.to("ort"))
        assert torch.equal(result.cpu(), x.index_add(0, index, rows))
    """
    for threads in (1, 2):
        run_python(code, threads)


@pytest.mark.parametrize("accumulate", [False, True])
@pytest.mark.parametrize("provider", [fresh_device, on_test_provider])
def test_writes_under_a_mask(provider, accumulate):
    def put(x, mask, values):
        return x.index_put((mask,), values, accumulate), x.index_put((mask,), values[:, :1], accumulate)

    mask = torch.tensor([True, False, False, True, True, False])
    compiled(put, special(6, 4), mask, special(3, 4), device=provider(), **EXACT)


def write_views(x):
    x[:, 1:] = x[:, :-1].clone()
    x[1::3, ::2].fill_(1)
    x.diagonal().copy_(x[0, :7].clone())
    x.t()[2:5, 1:] = x[:6, :3].t().clone()
    return x.clone(), x.unfold(1, 4, 3).clone(), x.t()[::2].clone()


@pytest.mark.parametrize("dtype", DTYPES)
def test_views_need_no_indices(dtype):
    x = (special(7, 11) if dtype.is_floating_point else torch.randint(-3, 9, (7, 11))).to(dtype)
    ops = last(compiled(write_views, x, **EXACT))
    assert {"ReadStrided", "WriteStrided"} <= set(ops)
    assert not {"Range", "Gather", "ScatterElements", "Cast"} & set(ops)
    assert "WriteStrided" not in last(compiled(write_views, x, device=on_test_provider(), **EXACT))


def test_large_views_are_split_between_threads():
    def write(x):
        x[1:, 2:-1, ::2] = x[:-1, 1:-2, ::2].flip(0)
        x[:, 3] = -0.0
        return x.clone()

    compiled(write, special(31, 67, 129), **EXACT)


@pytest.mark.parametrize("shape", [(5, 4), (40, 37), (130, 1030)])
def test_a_stencil_reads_its_slices_in_place(shape):
    def relax(u):
        for _ in range(3):
            u[1:-1, 1:-1] = u[2:, 1:-1] + u[:-2, 1:-1] - u[1:-1, 2:] * u[1:-1, :-2]
            u[::2, ::3] += u[::2, :1] > 0
        return u[1:] + u[:-1], u[:, 2] * u[1, 1]

    ops = last(compiled(relax, special(*shape), **EXACT))
    assert not {"Slice", "ReadStrided"} & set(ops)


def test_an_update_in_place_does_not_read_what_it_has_written():
    x = torch.randn(300, 700)
    own = x.to(fresh_device())
    with watched() as passes, stage("fused"):
        own -= own[:, 5:6].clone()
    assert passes[-1].in_place == 0
    assert torch.equal(own.cpu(), x - x[:, 5:6])


def test_a_new_count_of_tensors_to_stack_builds_nothing():
    def step(count):
        x = torch.arange(float(count)).to("ort").requires_grad_()
        y = torch.stack([item * 2 for item in x.unbind()])
        y.backward(y.detach())
        assert x.grad.tolist() == [4 * i for i in range(count)]

    with stage("alone"):
        for count in range(2, 137):
            step(count)
        sessions = torch_ort.stats().sessions_created
        for count in (137, 203, 390):
            step(count)
    assert torch_ort.stats().sessions_created == sessions


@pytest.mark.parametrize("count", [9, 17, 70])
def test_groups_of_a_long_cat_become_one_node(count):
    parts = [special(2, 3 + i % 3) for i in range(count)]
    assert last(compiled(lambda xs: torch.cat(xs, -1), parts, **EXACT))["Concat"] == 1


def test_a_cat_that_is_needed_again_stays():
    def join(a, b):
        inner = torch.cat([a, b])
        return inner, torch.cat([inner, a]), torch.cat([torch.cat([a, b], 1), torch.cat([b, a], 1)])

    assert last(compiled(join, special(3, 2), special(3, 2), **EXACT))["Concat"] == 5


def channels_last(*shape):
    return torch.randn(shape).contiguous(memory_format=torch.channels_last)


@pytest.mark.parametrize(
    "parts",
    [
        [torch.full((1, 1), 2049)] * 4 + [torch.ones(1, 1).half()] * 5 + [torch.ones(1, 1)],
        [torch.ones(2, 1, dtype=torch.int8)] * 9 + [torch.ones(0)] * 9,
        [torch.ones(0)] * 9 + [torch.ones(2, 3)],
        [torch.ones(2, 0)] * 10,
        [channels_last(2, 3, 4, 5)] * 10,
        [channels_last(2, 3, 4, 5)] * 9 + [torch.ones(2, 0, 4, 5)],
        [channels_last(2, 3, 4, 5)] * 9 + [torch.ones(2, 1, 4, 5)],
    ],
)
def test_a_long_cat_has_the_dtype_and_layout_of_the_whole_list(device, parts):
    expected, actual = torch.cat(parts, 1), torch.cat([part.to(device) for part in parts], 1)
    torch.testing.assert_close(actual.cpu(), expected, **EXACT)
    assert actual.stride() == expected.stride()


def test_a_long_cat_names_the_tensor_at_fault():
    parts = [torch.ones(2, 2, device="ort")] * 11
    with pytest.raises(RuntimeError, match="tensor number 11"):
        torch.cat([*parts, torch.ones(2, 3, device="ort")])
    with pytest.raises(RuntimeError, match="same device"):
        torch.cat([*parts, torch.ones(2, 2)])


@pytest.mark.parametrize("count", [4, 9])
@pytest.mark.parametrize("channels", [(1, 3), (3, 1), (3, 3), (1, 1)])
@pytest.mark.parametrize("plane", [1, 4])
def test_parts_in_mixed_layouts_are_joined_as_on_cpu(count, channels, plane):
    def join(first, other, device):
        first = first.to(device, memory_format=torch.channels_last, copy=True)
        other = other.to(device)
        last = other.contiguous(memory_format=torch.channels_last)
        wider = torch.cat([last, last], 1)[:, 1:]
        lists = [[first] + [part] * (count - 1) for part in (other, last, other.mT, wider)]
        return [torch.cat(parts, 1) for parts in lists]

    inputs = [torch.randn(2, size, plane, plane) for size in channels]
    actual, expected = join(*inputs, "ort"), join(*inputs, "cpu")
    torch.testing.assert_close(actual, expected, check_device=False, **EXACT)
    assert [x.stride() for x in actual] == [x.stride() for x in expected]


def test_rows_are_added_to_a_table_where_it_lies():
    def add(x, index, rows):
        return x.index_add_(0, index, rows * 2)

    assert compiled(add, special(50, 4), torch.tensor([7, 1, 7]), special(3, 4))[-1].in_place == 1
