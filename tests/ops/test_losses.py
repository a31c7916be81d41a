import math

import pytest
import torch
import torch.nn.functional as F
from helpers import assert_matches_cpu

import torch_ort

reductions = pytest.mark.parametrize("reduction", ["none", "mean", "sum"])


@reductions
@pytest.mark.parametrize("shape", [(4,), (6, 4), (0, 4), (2, 4, 3), (2, 4, 3, 2), (2, 4, 0, 2)])
def test_nll_loss_with_weights_and_ignored_targets(shape, reduction, device):
    target = torch.randint(4, shape[:1] + shape[2:] if len(shape) > 1 else ())
    weight = torch.rand(4)

    def loss(x, target):
        return F.nll_loss(x, target, weight.to(x.device), ignore_index=2, reduction=reduction)

    assert_matches_cpu(loss, torch.randn(shape), target, device=device, grad=True)


@reductions
def test_ignored_samples_may_hold_anything(reduction):
    x = torch.tensor([[math.nan, math.inf], [1.0, -math.inf]])
    for target in ([-100, 0], [-100, -100]):
        assert_matches_cpu(
            lambda x, t: F.nll_loss(x, t, reduction=reduction), x, torch.tensor(target), grad=True
        )


@pytest.mark.parametrize("target", [-1, 3, 2**40])
def test_a_target_out_of_bounds_raises(target, mode):
    x = torch.randn(2, 3, device="ort")
    with pytest.raises(IndexError, match="out of bounds"):
        F.cross_entropy(x, torch.tensor([0, target], device="ort")).item()
    assert x.isfinite().all()


@pytest.mark.parametrize(("shape", "dtype"), [((2, 3), torch.int32), ((2, 3, 1, 1), torch.uint8)])
def test_targets_of_other_dtypes_are_refused(shape, dtype):
    target = torch.zeros(shape[:1] + shape[2:], dtype=dtype, device="ort")
    with pytest.raises(RuntimeError, match="Long"):
        F.nll_loss(torch.ones(shape, device="ort"), target)


def test_a_new_batch_size_needs_no_session():
    def step(batch):
        x = torch.randn(batch, 7).to("ort").requires_grad_()
        F.cross_entropy(x, torch.randint(7, (batch,)).to("ort")).backward()
        x.grad.cpu()

    with torch_ort.immediate():
        step(5)
        torch_ort.reset_stats()
        step(9)
        step(1)
    assert torch_ort.stats().sessions_created == 0


@reductions
@pytest.mark.parametrize("loss", [F.mse_loss, F.smooth_l1_loss, F.huber_loss, F.soft_margin_loss])
def test_elementwise_losses(loss, reduction):
    for x in (torch.tensor([0.0, 1, -1, 0.5, 30, math.nan]), torch.empty(0, 2), torch.tensor(3.0)):
        assert_matches_cpu(lambda x: loss(x, torch.ones_like(x), reduction=reduction), x, grad=True)


def test_binary_cross_entropy_at_the_ends():
    p, target = torch.tensor([0, 0, 1, 1, 1e-9, 0.3]), torch.tensor([0, 1, 0, 1, 0, 0.5])

    def loss(p):
        return F.binary_cross_entropy(p, target.to(p.device), reduction="none")

    assert_matches_cpu(loss, p, grad=True, atol=0, rtol=1e-5)
    with pytest.raises(RuntimeError, match="between 0 and 1"):
        loss(p.to("ort") + 0.5).cpu()


@reductions
def test_multilabel_margin_loss_with_repeated_and_missing_labels(reduction):
    target = torch.tensor([[3, 0, -1, 1], [-1, 2, 2, 2], [1, 1, 2, -1], [0, 1, 2, 3]])
    assert_matches_cpu(
        lambda x, t: F.multilabel_margin_loss(x, t, reduction=reduction), torch.randn(4, 4), target, grad=True
    )
