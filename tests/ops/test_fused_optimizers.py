import math

import pytest
import torch
from helpers import assert_matches_cpu

import torch_ort

OPTIMIZERS = [
    (torch.optim.Adam, {"amsgrad": True, "weight_decay": 0.1}),
    (torch.optim.AdamW, {"maximize": True}),
    (torch.optim.SGD, {"momentum": 0.9, "nesterov": True, "weight_decay": 0.1}),
    (torch.optim.Adagrad, {"lr_decay": 0.1}),
]
each_optimizer = pytest.mark.parametrize(("kind", "options"), OPTIMIZERS)


def parameters():
    return [
        torch.randn(2, 3, 4, 5).contiguous(memory_format=torch.channels_last),
        torch.randn(7),
        torch.randn(()),
    ]


@each_optimizer
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_scaled_steps_skip_an_overflow(kind, options, dtype):
    def train(params):
        optimizer, device = kind(params, lr=0.1, fused=True, **options), params[0].device
        for found_inf in (0.0, 1.0, 0.0, 0.0):
            for param in params:
                param.grad = param.sin() * (math.inf if found_inf else 8)
            optimizer.grad_scale = torch.tensor(8.0, device=device)
            optimizer.found_inf = torch.tensor(found_inf, device=device)
            optimizer.step()
        return [param.grad for param in params], list(optimizer.state.values())

    assert_matches_cpu(train, [param.to(dtype) for param in parameters()])


@each_optimizer
@pytest.mark.parametrize("device", ["cpu", "ort"])
def test_learning_rate_may_be_a_tensor(kind, options, device):
    def train(params):
        rate = torch.tensor(0.1, device=device if params[0].is_ort else "cpu")
        optimizer = kind(params, lr=rate, fused=True, **options)
        for param in params:
            param.grad = param.cos()
        optimizer.step()

    assert_matches_cpu(train, parameters())


@each_optimizer
@pytest.mark.parametrize("form", [{"fused": True}, {"foreach": True}, {"foreach": False}], ids=str)
def test_schedule_creates_no_session(kind, options, form):
    params = [torch.randn(7).to("ort")]
    params[0].grad = torch.randn(7).to("ort")
    optimizer = kind(params, **form, **options)

    def run(rates):
        for rate in rates:
            optimizer.param_groups[0]["lr"] = rate
            optimizer.step()
            params[0].cpu()

    run([0.1] * 5)
    torch_ort.reset_stats()
    run([0.0, 1.0, 0.5, 1e-9])
    assert torch_ort.stats().sessions_created == 0


@pytest.mark.parametrize("last", [1.0, math.inf, math.nan])
def test_unscale_finds_what_is_not_finite(last):
    grads = [torch.randn(3, 2).t(), torch.empty(0), torch.tensor([1.0, last])]
    unscale = torch._amp_foreach_non_finite_check_and_unscale_
    assert_matches_cpu(unscale, grads, torch.zeros(1), torch.tensor(0.25))


@pytest.mark.parametrize(
    ("scale", "tracker", "found_inf"), [(8.0, 0, 0.0), (8.0, 2, 0.0), (8.0, 2, 1.0), (3e38, 2, 0.0)]
)
def test_scale_grows_and_backs_off(scale, tracker, found_inf):
    state = torch.tensor(scale), torch.tensor(tracker, dtype=torch.int32), torch.tensor(found_inf)
    assert_matches_cpu(lambda *state: torch._amp_update_scale_(*state, 2.0, 0.5, 3), *state)
