"""An error that depends on data: whose it is, what it says, and what it leaves."""

import re
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from helpers import run_python
from torch.utils.checkpoint import checkpoint

import torch_ort


def failed(device):
    """A result of two elements that will have no value."""
    return torch.ones(3, device=device)[torch.tensor([0, 9], device=device)]


WRITES = {
    "add_": lambda x, bad: x.add_(bad),
    "copy_": lambda x, bad: x.copy_(bad),
    "part": lambda x, bad: x[:1].copy_(bad[:1]),
    "out": lambda x, bad: torch.neg(bad, out=x),
    "foreach": lambda x, bad: torch._foreach_mul_([x], [bad]),
    "its own check": lambda x, _: x.index_fill_(0, torch.tensor([0, 5], device=x.device), 0),
}


@pytest.mark.parametrize("write", WRITES)
@pytest.mark.parametrize("stage", torch_ort.testing.STAGES)
def test_a_write_that_fails_leaves_the_old_value(write, stage, device):
    with torch_ort.testing.stage(stage):
        x, other = torch.tensor([1.0, 2.0], device=device) * 2, torch.zeros(2, device=device)
        WRITES[write](x, failed(device))
        derived = x + 1
        other.add_(1)
        with pytest.raises(IndexError):
            other.cpu()
        assert (x.tolist(), (x + 1).tolist(), other.tolist()) == ([2, 4], [3, 5], [1, 1])
        with pytest.raises(IndexError):
            derived.cpu()


def test_a_write_from_a_result_whose_error_was_raised_warns(device):
    x, bad = torch.ones(2, device=device), failed(device)
    with pytest.raises(IndexError):
        bad.cpu()
    with pytest.warns(UserWarning, match="left a tensor as it was.*index 9"):
        assert x.add_(bad).cpu().tolist() == [1, 1]


def test_training_from_a_result_with_no_value_is_never_silent(device):
    weight, state = torch.ones(2, device=device, requires_grad=True), failed(device)
    optimizer = torch.optim.SGD([weight], lr=1, weight_decay=0.5)
    for _ in range(3):
        (weight * state).sum().backward()
        with pytest.raises(IndexError):
            optimizer.step()
    assert weight.tolist() == [1, 1] and weight.grad is None


def test_an_empty_tensor_can_be_filled_in_parts_after_one_fails(device):
    out = torch.empty(2, 2, device=device)
    out[0] = failed(device)
    with pytest.raises(IndexError):
        out.cpu()
    out[0], out[1] = 1, 2
    assert out.tolist() == [[1, 1], [2, 2]]


def test_a_backward_pass_from_a_failed_vector_adds_nothing(device):
    bias = torch.zeros(2, device=device, requires_grad=True)
    for addend in torch.ones(2, device=device), failed(device):
        (y := bias + addend).backward(torch.ones_like(y))
    with pytest.raises(IndexError):
        bias.grad.cpu()
    assert bias.grad.tolist() == [1, 1]


class FailsInBackward(torch.autograd.Function):
    forward = staticmethod(lambda _, x: x * 2)
    backward = staticmethod(lambda _, grad: grad * failed(grad.device))


@pytest.mark.parametrize("forward", ["here", "in a checkpoint", "on a thread that has ended"])
def test_an_error_of_a_backward_pass_reaches_its_caller(forward, device):
    x, losses = torch.ones(2, device=device, requires_grad=True), []
    if forward == "on a thread that has ended":
        thread = threading.Thread(target=lambda: losses.append(FailsInBackward.apply(x).sum()))
        thread.start(), thread.join()
        while Path(f"/proc/self/task/{thread.native_id}").exists():
            time.sleep(0.01)
    elif forward == "in a checkpoint":
        losses.append(checkpoint(FailsInBackward.apply, x, use_reentrant=True).sum())
    else:
        losses.append(FailsInBackward.apply(x).sum())
    losses[0].backward()
    with pytest.raises(IndexError):
        losses[0].item()
    assert x.grad is None


def test_an_error_is_raised_in_its_own_thread_once(device):
    table = torch.ones(3, 2, device=device)

    def lookup(index):
        return F.embedding(torch.tensor([index], device=device), table)

    def spoil():
        table.add_(lookup(7))

    with ThreadPoolExecutor(1) as worker:
        worker.submit(spoil).result()
        assert lookup(1).tolist() == [[1, 1]]
        with pytest.raises(IndexError, match="7"):
            worker.submit(lambda: lookup(1).cpu()).result()
        assert worker.submit(lambda: lookup(1).tolist()).result() == [[1, 1]]
        handed_over = worker.submit(lookup, 8).result()
        with pytest.raises(IndexError, match="8"):
            handed_over.cpu()
        assert worker.submit(lambda: lookup(1).tolist()).result() == [[1, 1]]


def test_threads_that_serve_at_once_get_their_own_errors(device):
    weight = torch.ones(4, 3, device=device, requires_grad=True)

    def serve(label):
        try:
            loss = F.cross_entropy(weight * 2, torch.full((4,), label).to(device))
            torch.autograd.grad(loss, weight)[0].cpu()
        except IndexError as error:
            return int(re.search(r"Target (\d+)", str(error))[1])

    labels = [n if n % 3 == 0 else 1 for n in range(3, 60)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(serve, labels)) == [n if n > 1 else None for n in labels]


def test_the_error_of_a_thread_that_has_ended_is_a_warning(device):
    thread = threading.Thread(target=failed, args=[device])
    thread.start(), thread.join()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(10_000):  # A thread outlives its `join` by a moment.
            assert torch.ones(1, device=device).cpu() == 1
            if caught:
                break
    assert "index 9" in str(caught[0].message)


BAD_CALLS = {
    "cross_entropy": lambda x, i: F.cross_entropy(x, i),
    "nll_loss in float64": lambda x, i: F.nll_loss(x.double(), i, ignore_index=1),
    "nll_loss2d": lambda x, i: F.nll_loss(x[..., None, None], i[:, None, None], reduction="none"),
    "index": lambda x, i: x[i],
    "index_put": lambda x, i: x.index_put((i,), x),
    "gather": lambda x, i: x.gather(1, i[:, None]),
    "scatter": lambda x, i: x.scatter(0, i[:, None], 1.0),
    "scatter_add": lambda x, i: x.scatter_add(1, i[:, None], x),
    "index_fill": lambda x, i: x.index_fill(1, i, 0),
    "index_copy": lambda x, i: x.index_copy(0, i, x),
    "take": lambda x, i: x.take(i),
    "put": lambda x, i: x.put(i, x[:, 0]),
    "embedding": lambda x, i: F.embedding(i.int(), x),
    "embedding_bag": lambda x, i: F.embedding_bag(i[None], x),
    "index_select": lambda x, i: x.index_select(0, i),
    "index_add": lambda x, i: x[0].index_add(0, i, x[:, 0]),
    "max_unpool": lambda x, i: F.max_unpool1d(x[None, :, 0], i[None], 2),
}


@pytest.mark.parametrize("name", BAD_CALLS)
@pytest.mark.parametrize("bad", [70, -71])
def test_an_error_gives_the_offending_value(name, bad, device):
    x, index = torch.ones(3, 4), torch.tensor([1, bad, 0])
    with pytest.raises((IndexError, RuntimeError)) as on_cpu:
        BAD_CALLS[name](x, index)
    with pytest.raises(on_cpu.type, match=rf" {bad}\b") as raised:
        BAD_CALLS[name](x.to(device), torch.tensor([50, 1, bad, 0]).to(device)[1:]).cpu()
    if re.match(r"(Target|index) -?\d", str(on_cpu.value)):
        assert str(on_cpu.value) in str(raised.value)


def test_a_read_at_the_recursion_limit_works():
    run_python("""
        import torch, torch_ort
        x = torch.zeros(3).to("ort").cos()

        def descend():
            try:
                return descend()
            except RecursionError:
                return x.cpu()

        assert descend().tolist() == [1, 1, 1]
    """)


def test_a_slice_of_a_storage(test_provider):
    def second(device):
        return torch.arange(4.0).to(device).untyped_storage()[4:8].cpu().tolist()

    assert second("ort") == second("cpu")
    with pytest.raises(RuntimeError, match="cannot be sliced"):
        second(test_provider)
    part = torch.arange(4.0).to(test_provider).untyped_storage()[4:12]
    with pytest.raises(RuntimeError, match="cannot be sliced"):
        torch.empty(0, device=test_provider).set_(part).add(1)
