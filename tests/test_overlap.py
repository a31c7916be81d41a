"""Targets that are views, or that share memory with an operand or with themselves."""

import math

import pytest
import torch
from helpers import assert_matches_cpu

import torch_ort

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

WRITES = {
    "add": lambda out, x, i: torch.add(x, 1, out=out),
    "addmv": lambda out, x, i: torch.addmv(x, x.new_ones(4, 4), x + 0, out=out),
    "cat": lambda out, x, i: torch.cat([x], out=out),
    "copysign": lambda out, x, i: out.copysign_(x),
    "cumsum": lambda out, x, i: torch.cumsum(x, 0, out=out),
    "fallback": lambda out, x, i: torch.special.airy_ai(x, out=out),
    "flip": lambda out, x, i: torch.ops.aten.flip.out(x, [0], out=out),
    "gather": lambda out, x, i: torch.gather(x, 0, i, out=out),
    "index_add": lambda out, x, i: out.index_add_(0, i, x),
    "index_copy": lambda out, x, i: out.index_copy_(0, i, x),
    "index_put": lambda out, x, i: out.index_put_((i,), x),
    "index_select": lambda out, x, i: torch.index_select(x, 0, i, out=out),
    "kthvalue": lambda out, x, i: torch.kthvalue(x[None], 1, 0, out=(out, i)),
    "masked_select": lambda out, x, i: torch.masked_select(x, i >= 0, out=out),
    "put": lambda out, x, i: out.put_(i, x),
    "relu": lambda out, x, i: torch.ops.aten.relu.out(x, out=out),
    "scatter": lambda out, x, i: out.scatter_(0, i, x),
    "scatter_out": lambda out, x, i: torch.scatter(x, 0, i[:2], 9, out=out),
    "sort": lambda out, x, i: torch.sort(x, out=(out, i)),
    "take": lambda out, x, i: torch.take(x, i, out=out),
}


@pytest.mark.parametrize("name", WRITES)
@pytest.mark.parametrize("shift", [0, 1, 4], ids=["same", "partly", "apart"])
def test_a_target_that_overlaps_an_operand(name, shift):
    def write(memory, index):
        try:
            WRITES[name](memory[shift : shift + 4], memory[:4], index)
        except RuntimeError as error:
            assert "single memory location" in str(error)
            return True
        return False

    assert_matches_cpu(write, torch.randn(8), torch.tensor([3, 0, 2, 1]), strict=name != "fallback")


@pytest.mark.filterwarnings("ignore:An output with")
@pytest.mark.parametrize("where", ["cpu", "ort"])
def test_an_out_that_overlaps_only_before_or_after_it_is_resized(where):
    x, index = torch.arange(3, device=where), torch.tensor([2, 1, 0], device=where)
    with pytest.raises(RuntimeError, match="some elements of the input"):
        torch.gather(x, 0, index[1:], out=index[:1])
    with pytest.raises(RuntimeError, match="more than one element"):
        torch.index_select(x, 0, index, out=x.new_zeros(1).expand(2))


def test_a_mask_may_clear_itself():
    assert_matches_cpu(lambda mask: mask.__setitem__(mask, False), torch.tensor([True, False, True]))


EXPANDED = {
    "fill": lambda x, i: x.fill_(2),
    "zero": lambda x, i: x.zero_(),
    "masked_fill": lambda x, i: x.masked_fill_(torch.eye(2, 3, device=x.device) > 0, 2),
    "index_fill": lambda x, i: x.index_fill_(0, i[:1], 2),
    "assign": lambda x, i: x.__setitem__((i, i), 2),
    "assign_rows": lambda x, i: x.__setitem__(i, torch.arange(6, device=x.device).view(2, 3).to(x.dtype)),
    "accumulate": lambda x, i: x.index_put_((i,), x.new_ones(2, 3), accumulate=True),
    "tril": lambda x, i: x.expand(2, 2, 3)[:, :1].tril_(),
}


@pytest.mark.parametrize("name", EXPANDED)
@pytest.mark.parametrize("dtype", [torch.float32, torch.complex64], ids=str)
def test_writing_to_an_expanded_tensor(name, dtype, device):
    def write(memory, index):
        x = memory[1:].expand(2, 3)
        EXPANDED[name](x, index)
        return x

    memory = torch.tensor([7, math.nan, 0, 3], dtype=dtype)
    assert_matches_cpu(write, memory, torch.tensor([0, 1]), device=device, strict=not dtype.is_complex)


def test_only_the_sign_of_an_expanded_zero_changes():
    x = torch.zeros(1, device="ort").expand(2)
    assert x.index_put_((torch.tensor([0]),), torch.tensor(-0.0)).signbit().all()


def test_an_expanded_target_gets_the_warning_of_cpu():
    x = torch.zeros(3, device="ort").expand(2, 3)
    with pytest.warns(UserWarning, match="masked_fill_ on expanded tensors is deprecated"):
        assert x.masked_fill_(x == 0, 1) is x


FACTORIES = {
    "range": lambda out: torch.range(0, 3, out=out),
    "arange": lambda out: torch.arange(1, 5, out=out),
    "linspace": lambda out: torch.linspace(0, 1, 4, out=out),
    "logspace": lambda out: torch.logspace(0, 1, 4, out=out),
    "eye": lambda out: torch.eye(2, out=out),
    "full": lambda out: torch.full((2, 2), 3.0, out=out),
}


@pytest.mark.parametrize("name", FACTORIES)
@pytest.mark.parametrize("view", [lambda x: x[:2, 1:], lambda x: x.t()[::2, :2]])
def test_a_factory_writes_only_its_view(name, view, device):
    assert_matches_cpu(lambda x: FACTORIES[name](view(x)), torch.randn(3, 3), device=device)


WINDOW_WRITES = {
    "masked_fill_": lambda windows, mask, row: windows.masked_fill_(mask, 0.0),
    "index_fill_": lambda windows, mask, row: windows.index_fill_(0, row, 7),
    "index_put_": lambda windows, mask, row: windows.__setitem__(row, 7),
    "fill_": lambda windows, mask, row: windows.fill_(0),
    "tril_": lambda windows, mask, row: windows.tril_(),
}


@pytest.mark.parametrize("name", WINDOW_WRITES)
@pytest.mark.parametrize("step", [1, 2, 4], ids=["overlapping", "touching", "apart"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int8, torch.bool])
@pytest.mark.parametrize("stage", torch_ort.testing.STAGES)
def test_a_fill_of_windows_reaches_each_window_that_shares_it(name, step, dtype, stage, device):
    def write(memory, mask, row):
        windows = memory.unfold(0, 3, step)[:3]
        WINDOW_WRITES[name](windows, mask, row)
        return windows.clone(), 1 / memory

    memory = torch.tensor([-0.0, 2, 3, math.nan if dtype.is_floating_point else 4, 5, 6, 1, 2, 3, 4, 5, 6])
    with torch_ort.testing.stage(stage):
        assert_matches_cpu(
            write, memory.to(dtype), torch.eye(3, dtype=torch.bool), torch.tensor([1]), device=device
        )
