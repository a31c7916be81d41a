"""Mistakes that PyTorch devices and ONNX Runtime are known for, each with its right values written out."""

import io
from math import nan

import pytest
import torch
import torch.nn.functional as F
from helpers import assert_matches_cpu
from torch import nn

import torch_ort


@pytest.fixture(autouse=True)
def _strict(mode):
    with torch_ort.strict():
        yield


@pytest.mark.parametrize("foreach", [False, True])
def test_adam_moves_a_parameter_that_is_not_contiguous(device, foreach):
    weight = nn.Parameter(torch.full((4, 3), 2.0, device=device).mT)
    weight.grad = torch.full_like(weight, -3.0)
    adam = torch.optim.Adam([weight], lr=0.25, foreach=foreach)
    adam.step()
    torch.testing.assert_close(weight.cpu(), torch.full((3, 4), 2.25))
    torch.testing.assert_close(adam.state[weight]["exp_avg_sq"].cpu(), torch.full((3, 4), 0.009))


def test_a_write_through_a_chain_of_views_reaches_the_base(device):
    base = torch.ones(6, device=device)
    base.view(2, 3).mT[1].mul_(5)
    assert base.tolist() == [1, 5, 1, 1, 5, 1]


def test_a_slice_starts_at_its_offset(device):
    squares = torch.arange(6.0).square()
    assert squares[4:].to(device).tolist() == [16, 25]
    assert squares.to(device)[4:].neg().tolist() == [-16, -25]


@pytest.mark.parametrize("position", range(3))
def test_nan_is_the_largest_wherever_it_stands(device, position):
    row = [3.0, 8.0]
    row.insert(position, nan)
    x = torch.tensor(row, device=device)
    assert x.amax().isnan() and F.max_pool1d(x[None], 3).isnan()
    assert x.argmax() == position
    assert x.topk(2).indices.tolist() == [position, row.index(8.0)]


@pytest.mark.parametrize("function", [torch.relu, lambda x: x.clamp(max=1), lambda x: x.clamp(min=1)])
def test_bounds_let_nan_through(device, function):
    assert function(torch.full((19,), nan, device=device)).isnan().all()


@pytest.mark.parametrize(("terms", "total"), [([2**60 + 1, 4], 2**60 + 5), ([2**63 - 1, 2], 1 - 2**63)])
def test_int64_sums_keep_every_bit(device, terms, total):
    assert torch.tensor(terms, device=device).sum().item() == total


def test_millions_of_floats_sum_without_drift(device):
    assert torch.full((3_000_000,), 0.3, device=device).sum().item() == pytest.approx(900_000, abs=1)


def test_an_integer_divisor_of_zero_raises(device):
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        torch.floor_divide(*torch.tensor([[5, 6], [2, 0]], device=device)).tolist()


def test_sums_over_nothing(device):
    empty = torch.empty(3, 0, device=device)
    assert torch.mm(empty, empty.mT).tolist() == [[0] * 3] * 3
    assert empty.sum(-1).tolist() == [0] * 3
    assert empty.mean().isnan()


@pytest.mark.parametrize("token", [-1, 4])
def test_embedding_refuses_a_token_outside_its_table(device, token):
    with pytest.raises(IndexError):
        nn.Embedding(4, 2, device=device)(torch.tensor([0, token], device=device)).tolist()


def test_moving_a_model_keeps_a_shared_weight_shared(device):
    first, second = nn.Linear(3, 3), nn.Linear(3, 3)
    shared = second.weight = first.weight
    nn.ModuleList([first, second]).to(device)
    assert first.weight is shared and second.weight is shared and shared.device == device


def test_foreach_ops_write_to_every_tensor(device):
    tensors = [torch.ones(size, device=device) for size in (1, 4)]
    torch._foreach_mul_(tensors, 4.0)
    torch._foreach_lerp_(tensors, torch._foreach_neg(tensors), 0.25)
    assert [x.tolist() for x in tensors] == [[2], [2] * 4]


def test_an_lstm_runs_forward_and_backward(device):
    lstm = nn.LSTM(3, 2)
    assert_matches_cpu(lambda x: lstm.to(x.device)(x)[0], torch.randn(5, 2, 3), device=device, grad=True)


@pytest.mark.parametrize("to_cpu", [False, True])
def test_a_checkpoint_keeps_a_view_on_its_base(device, to_cpu):
    base, file = torch.ones(3, device=device), io.BytesIO()
    torch.save({"base": base, "view": base[1:]}, file)
    target = torch.device("cpu") if to_cpu else device
    loaded = torch.load(io.BytesIO(file.getvalue()), map_location=target)
    loaded["view"].fill_(7)
    assert loaded["base"].device == target and loaded["base"].tolist() == [1, 7, 7]
