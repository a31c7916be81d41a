import math

import pytest
import torch
import torch.nn.functional as F
import transformers.optimization as hugging_face
from torch.testing import assert_close
from trainer_setup import Net, batches, make_trainer

import torch_ort
from torch_ort.training import TrainStepInfo, optim

AFTER = optim.AdamConfig.DecayMode.AFTER_WEIGHT_UPDATE


def compare(net, config, reference, clip=None, accumulate=1, schedule=None, form="module", **options):
    """Trains `net` with PyTorch's `reference`, and a copy with `config`."""
    options |= {
        "utils": {"grad_norm_clip": clip is not None},
        "batch": {"gradient_accumulation_steps": accumulate},
    }
    trainer = make_trainer(net, config, form, **options)
    for step, (x, label) in enumerate(batches(6 * accumulate), 1):
        loss = F.cross_entropy(net(x), label)
        with torch_ort.strict():
            assert_close(trainer.train_step(x, label)[0].cpu(), loss.detach())
        (loss / accumulate).backward()
        if step % accumulate == 0:
            torch.nn.utils.clip_grad_norm_(net.parameters(), clip or math.inf)
            reference.step()
            reference.zero_grad()
            if schedule:
                schedule.step()
    assert_close(trainer.state_dict(pytorch_format=True), net.state_dict())
    assert trainer._train_step_info.optimization_step == 6


class Written(torch.optim.Optimizer):
    """Lamb, and Adam that decays afterwards, neither of which PyTorch has."""

    def __init__(self, params, config):
        super().__init__(params, {})
        self.config, self.t = config, 0

    @torch.no_grad()
    def step(self):
        c, self.t = self.config, self.t + 1
        c1, c2 = (1 - c.alpha**self.t, 1 - c.beta**self.t) if c.do_bias_correction else (1, 1)
        for w in self.param_groups[0]["params"]:
            m, v = self.state[w] or (0, 0)
            self.state[w] = m, v = m + (1 - c.alpha) * (w.grad - m), v + (1 - c.beta) * (w.grad**2 - v)
            if isinstance(c, optim.AdamConfig):
                w.addcdiv_(m, v.sqrt() + c.epsilon, value=-c.lr * c2**0.5 / c1).mul_(1 - c.lr * c.lambda_coef)
                continue
            d = m / c1 / ((v / c2).sqrt() + c.epsilon) + c.lambda_coef * w
            ratio = (w.norm() / d.norm()).clamp(c.ratio_min, c.ratio_max) if w.any() and d.any() else 1
            w -= c.lr * ratio * d


@pytest.mark.parametrize("form", ["module", "onnx"])
@pytest.mark.parametrize(("clip", "accumulate"), [(None, 1), (0.3, 1), (0.3, 3), (100, 2)])
def test_adam_is_pytorchs_adamw(form, clip, accumulate):
    net = Net()
    config = optim.AdamConfig(
        lr=0.05, alpha=0.8, beta=0.9, lambda_coef=0.1, epsilon=0.01, max_norm_clip=clip or 1
    )
    reference = torch.optim.AdamW(net.parameters(), lr=0.05, betas=(0.8, 0.9), eps=0.01, weight_decay=0.1)
    compare(net, config, reference, clip, accumulate, form=form)


@pytest.mark.parametrize(
    "config",
    [
        optim.AdamConfig(lr=0.05, lambda_coef=0.5, epsilon=0.01, weight_decay_mode=AFTER),
        optim.AdamConfig(lr=0.05, do_bias_correction=False, weight_decay_mode=AFTER),
        optim.LambConfig(lr=0.05),
        optim.LambConfig(lr=0.05, lambda_coef=0.1, ratio_min=0.3, ratio_max=0.4, do_bias_correction=True),
    ],
)
def test_rules_that_pytorch_lacks(config, device):
    net = Net()
    torch.nn.init.zeros_(net.fc2.weight)  # Its norm is zero, and so is the first direction of fc1.
    compare(net, config, Written(net.parameters(), config), clip=1, device=device)


def test_sgd_averages_and_is_never_clipped():
    net = Net()
    compare(net, optim.SGDConfig(lr=0.5), torch.optim.SGD(net.parameters(), lr=0.5), math.inf, accumulate=2)


def test_groups_override_the_defaults():
    net = Net()
    config = optim.AdamConfig([{"params": ["fc1.weight", "fc1.bias"], "lambda": 2, "alpha": 0.5}], lr=0.05)
    groups = [{"params": net.fc1.parameters(), "weight_decay": 2, "betas": (0.5, 0.999)}]
    compare(net, config, torch.optim.AdamW([*groups, {"params": net.fc2.parameters()}], 0.05, weight_decay=0))
    with pytest.warns(UserWarning, match="fc9"):
        make_trainer(net, optim.AdamConfig([{"params": ["fc9.bias"]}]))


SCHEDULES = [
    (optim.ConstantWarmupLRScheduler(8, 0.25), hugging_face.get_constant_schedule_with_warmup, (2,)),
    (optim.LinearWarmupLRScheduler(8, 0.25), hugging_face.get_linear_schedule_with_warmup, (2, 8)),
    (optim.CosineWarmupLRScheduler(8, 1.5, 0.25), hugging_face.get_cosine_schedule_with_warmup, (2, 8, 1.5)),
    (
        optim.PolyWarmupLRScheduler(8, 0.01, 2, 0.25),
        hugging_face.get_polynomial_decay_schedule_with_warmup,
        (2, 8, 0.01, 2),
    ),
]


@pytest.mark.parametrize(("scheduler", "make_reference", "arguments"), SCHEDULES)
def test_schedulers_match_those_of_transformers(scheduler, make_reference, arguments):
    net, config = Net(), optim.SGDConfig(lr=0.2)
    sgd = torch.optim.SGD(net.parameters(), lr=0.2)
    reference = make_reference(sgd, *arguments)
    factor = reference.lr_lambdas[0]
    for step in range(12):
        info = TrainStepInfo(config, optimization_step=step)
        assert scheduler.get_lr(info) == [pytest.approx(0.2 * factor(step))]
    compare(net, config, sgd, accumulate=2, schedule=reference, lr_scheduler=scheduler)
    assert scheduler.get_last_lr() == [pytest.approx(0.2 * factor(5))]


def test_a_scheduler_of_the_users_makes_no_new_sessions():
    class Halving(optim._LRScheduler):
        def __init__(self):
            pass

        def get_lr(self, train_step_info):
            return [0.1 * 0.5**train_step_info.optimization_step]

    trainer = make_trainer(Net(), optim.AdamConfig(), lr_scheduler=Halving())
    for step, batch in enumerate(batches(12)):
        if step == 6:
            torch_ort.reset_stats()
        trainer.train_step(*batch)
    assert trainer.options.lr_scheduler.get_last_lr() == [0.1 * 0.5**11]
    assert torch_ort.stats().sessions_created == 0


@pytest.mark.parametrize(
    ("make", "named"),
    [
        (lambda: optim.SGDConfig([{"params": ["a"]}]), "params"),
        (lambda: optim.SGDConfig(lr=-1), "lr"),
        (lambda: optim.AdamConfig([{"params": ["a"], "lr": 0.1}]), "lr"),
        (lambda: optim.AdamConfig([{"params": ["a"], "alpha": -0.1}]), "alpha"),
        (lambda: optim.AdamConfig([{"params": ["a"], "momentum": 0.1}]), "momentum"),
        (lambda: optim.AdamConfig(beta=1), "beta"),
        (lambda: optim.LambConfig([{"alpha": 0.1}]), "params"),
        (lambda: optim.LambConfig(epsilon="small"), "epsilon"),
        (lambda: optim.LinearWarmupLRScheduler(0), "total_steps"),
        (lambda: optim.LinearWarmupLRScheduler(10, warmup=1), "warmup"),
    ],
)
def test_bad_hyperparameters(make, named):
    with pytest.raises(AssertionError, match=named):
        make()
