"""Seeded random programs of views, writes and reads, against the CPU."""

import random

import pytest
import torch

import torch_ort


def random_view(rng, shape):
    """A function that takes a view with no overlap of a tensor of this shape."""
    rank = len(shape)
    if rank == 0:
        return lambda x: x.unsqueeze(0)
    dim = rng.randrange(rank)
    size = shape[dim]
    start = rng.randint(0, size // 2)
    stop, step = rng.randint(max(start, size - 2), size), rng.choice([1, 1, 2, 3])
    order = rng.sample(range(rank), rank)
    choices = [
        lambda x: x[(slice(None),) * dim + (slice(start, stop, step),)],
        lambda x: x.permute(order),
        lambda x: x.unsqueeze(dim),
        lambda x: x.view(-1) if x.is_contiguous() else x.squeeze(),
        lambda x: x.unflatten(dim, (2, size // 2)) if size % 2 == 0 else x.detach(),
    ]
    if size:
        index = rng.randrange(size)
        choices.append(lambda x: x.select(dim, index))
    if rank > 1:
        choices.append(lambda x: x.diagonal(start % 2, order[0], order[1]))
    return rng.choice(choices)


def random_program(seed, length=24):
    """Steps, each a function of a list of tensors that returns a tensor to read or None."""
    rng = random.Random(seed)
    dtype = rng.choice([torch.float32, torch.float32, torch.int64, torch.float64, torch.int16])
    shapes = [[rng.choice([1, 2, 3, 4, 6]) for _ in range(rng.randint(1, 4))] for _ in range(2)]
    start = [torch.randint(-9, 9, shape).to(dtype) for shape in shapes]
    model, steps = [x.clone() for x in start], []
    for _ in range(length):
        i, number = rng.randrange(len(model)), rng.randint(-3, 3)
        j = rng.choice(
            [j for j, x in enumerate(model) if x.shape in (model[i].shape, model[i].shape[-1:], ())]
        )
        steps.append(random_step(rng, i, j, number, model[i]))
        steps[-1](model)
    return start, steps


def random_step(rng, i, j, number, x):
    view, host = random_view(rng, x.shape), torch.randint(-9, 9, x.shape)

    def write(function):
        return lambda t: (function(t), None)[1]

    return rng.choice(
        [
            *[lambda t: t.append(view(t[i]))] * 7,
            lambda t: t.append(t[i] - t[j]),
            lambda t: t.append(t[i].clone()),
            lambda t: t.append(t[i].expand(2, *t[i].shape)[1]),
            lambda t: t.append(t[i].unfold(0, 2, 1) * 1 if t[i].dim() and len(t[i]) > 1 else t[i] * 2),
            write(lambda t: t[i].fill_(number)),
            write(lambda t: t[i].add_(number)),
            write(lambda t: t[i].data.mul_(-1)),
            write(lambda t: t[i].add_(t[j].clone(), alpha=number)),
            write(lambda t: t[i].copy_(t[j] + 1)),
            write(lambda t: t[i].copy_(host)),
            write(lambda t: torch.sub(t[i] * 2, t[j] * 1, out=t[i])),
            lambda t: t[i].to("cpu", copy=True),
        ]
    )


def run(start, steps, device):
    tensors = [x.to(device, copy=True) for x in start]
    reads = [step(tensors) for step in steps]
    del tensors[2::3]  # So that graphs have dead temporaries.
    return reads, [x.cpu() for x in tensors]


@pytest.mark.parametrize("seed", range(30))
def test_random_programs_match_cpu(seed, device, mode):
    start, steps = random_program(seed)
    with torch_ort.strict():
        for repeat in range(3 if mode == "deferred" else 1):  # The second time, they are fused.
            start = [x + repeat for x in start]
            torch.testing.assert_close(run(start, steps, device), run(start, steps, "cpu"), rtol=0, atol=0)


def test_a_view_as_another_dtype_sees_queued_writes(device):
    for _ in range(3):
        x = torch.zeros(4, device=device) + 1
        x.view(torch.int32)[1] = 0
        assert x.view(torch.int32).tolist() == [0x3F800000, 0, 0x3F800000, 0x3F800000]
        assert (x * 2).tolist() == [2, 0, 2, 2]


def test_resize_keeps_values_and_views(device):
    x = torch.tensor([1.0, 2, 3], device=device) * 2
    view = x[1:]
    x.resize_(2, 4)
    x.view(-1)[3:] = 7
    assert x.tolist() == [[2, 4, 6, 7], [7, 7, 7, 7]]
    assert view.tolist() == [4, 6]


def test_set_shares_a_storage(device):
    x, y = torch.zeros(6, device=device), torch.empty(0, device=device)
    y.set_(x.untyped_storage(), 1, (2, 2), (2, 1)).add_(1)
    assert x.tolist() == [0, 1, 1, 1, 1, 0]
    assert y.set_().shape == (0,)


def test_changing_a_layout_does_not_change_a_queued_operand(device):
    x = torch.tensor([[1.0, 2], [3, 4]], device=device)
    y = x + 0
    x.t_()
    assert (y.tolist(), x.tolist()) == ([[1, 2], [3, 4]], [[1, 3], [2, 4]])


def test_overlapping_writes_are_refused(device):
    x = torch.zeros(4, device=device)
    with pytest.raises(RuntimeError, match="more than one element"):
        x.expand(2, 4).add_(1)
    with pytest.raises(RuntimeError, match="more than one element"):
        x.expand(2, 4).put_(torch.tensor([0], device=device), x.new_ones(1))
    with pytest.raises(RuntimeError, match="some elements of the input"):
        x[1:].add_(x[:-1])


def test_a_freed_storage_is_an_error_not_a_crash(device):
    x = torch.ones(1000, device=device)
    x.untyped_storage().resize_(8)
    for use in (lambda: x.cpu(), lambda: (x + 1).cpu(), lambda: x.add_(1).cpu()):
        with pytest.raises(RuntimeError, match="storage"):
            use()


@pytest.mark.parametrize("dtype", [torch.complex64, torch.bfloat16, torch.bool, torch.float8_e4m3fn])
def test_every_dtype_is_copied_with_its_strides(dtype, device):
    x = torch.randn(4, 6).to(dtype)
    with torch_ort.strict():
        moved = x.to(device)
        moved[1, ::2] = moved[2, 1::2]
        x[1, ::2] = x[2, 1::2]
        assert moved.t().contiguous().cpu().view(torch.uint8).equal(x.t().contiguous().view(torch.uint8))


@pytest.mark.filterwarnings("ignore:.*falls back")
def test_conjugate_and_negative_views(device):
    z = torch.randn(3, dtype=torch.complex64)
    for function in (lambda x: x.conj(), lambda x: x.conj() * x, lambda x: x.conj().imag + 1):
        torch.testing.assert_close(function(z.to(device)).cpu(), function(z))
