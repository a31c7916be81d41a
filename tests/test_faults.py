"""Faults at every point of a training step cost what they cost on cpu."""

import contextlib
import copy
import functools
import gc
import io
import itertools
import sys

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import torch_ort
from torch_ort.testing import refuse_allocations, stage

OPTIMIZERS = {
    "momentum": lambda p: torch.optim.SGD(p, lr=0.1, momentum=0.9, weight_decay=0.01),
    "adamw": lambda p: torch.optim.AdamW(p, lr=0.01, weight_decay=0.1),
    "fused adamw": lambda p: torch.optim.AdamW(p, lr=0.01, fused=True),
}
# The gradients of the second do not depend on the model's output.
LOSSES = {"labels": F.cross_entropy, "sum": lambda scores, _: scores[:, 0].sum() / 8}


@pytest.fixture(autouse=True)
def _small_heap():
    """Each error in a backward pass has the heap searched, and these tests raise thousands."""
    gc.freeze()
    yield
    gc.unfreeze()


class Model(nn.Module):
    def __init__(self, momentum=0.1):
        super().__init__()
        self.first, self.second = nn.Embedding(10, 6), nn.Embedding(10, 6)
        self.norm, self.head = nn.BatchNorm1d(6, momentum=momentum), nn.Linear(6, 3)

    def forward(self, tokens):
        x = self.first(tokens[0]) * 2
        x += self.second(tokens[1])
        return self.head(self.norm(x).tanh())


class Run:
    def __init__(self, device, optimizer, loss="labels", **options):
        torch.manual_seed(0)
        self.device, self.loss, self.model = device, LOSSES[loss], Model(**options).to(device)
        self.optimizer = OPTIMIZERS[optimizer](self.model.parameters())

    def backward(self, seed, fault=None):
        generator = torch.Generator().manual_seed(seed)
        tokens, labels = torch.randint(10, (2, 8), generator=generator), torch.arange(8) % 3
        if fault:
            {"first token": tokens[0], "second token": tokens[1], "label": labels}[fault][3] = 77
        loss = self.loss(self.model(tokens.to(self.device)), labels.to(self.device))
        loss.backward()
        return loss

    def step(self, seed, fault=None):
        self.optimizer.zero_grad()
        self.backward(seed, fault)
        self.optimizer.step()

    def saved(self):
        """All that the run has, through a file."""
        gradients = [p.grad for p in self.model.parameters()]
        torch.save([self.model.state_dict(), self.optimizer.state_dict(), gradients], file := io.BytesIO())
        return torch.load(io.BytesIO(file.getvalue()), map_location="cpu")

    def assert_same(self, other):
        (model, optimizer, gradients), (expected_model, expected, expected_gradients) = (
            self.saved(),
            other.saved(),
        )
        torch.testing.assert_close(
            (model, optimizer["state"], gradients),
            (expected_model, expected["state"], expected_gradients),
            rtol=1e-4,
            atol=1e-5,
        )


def errors_of(actions):
    """The positions of the actions that raise."""
    raised = []
    for position, action in enumerate(actions):
        try:
            action()
        except IndexError:
            raised.append(position)
    return raised


FAULTS = [("labels", "first token"), ("labels", "second token"), ("labels", "label"), ("sum", "first token")]


@pytest.mark.parametrize("optimizer", ["momentum", "adamw"])
@pytest.mark.parametrize(("loss", "fault"), FAULTS)
def test_the_nth_batch_has_a_bad_index(optimizer, loss, fault, device):
    for bad in range(3):
        runs = [Run(where, optimizer, loss) for where in (device, "cpu")]
        for run in runs:
            assert errors_of(
                lambda i=i, r=run, b=bad: r.step(i, fault if i == b else None) for i in range(4)
            ) == [bad]
        runs[0].assert_same(runs[1])


@pytest.mark.parametrize(("loss", "fault"), FAULTS)
@pytest.mark.parametrize("bad", [0, 1, 5])
@pytest.mark.parametrize("reads", [True, False])
def test_the_nth_of_accumulated_batches_has_a_bad_index(loss, fault, bad, reads, device):
    runs = [Run(where, "adamw", loss) for where in (device, "cpu")]
    for run in runs:
        raised = 0
        for i in range(6):
            try:
                value = run.backward(i, fault if i == bad else None)
                if reads:
                    value.item()
            except IndexError:
                raised += 1
            if i % 3 == 2:
                raised += len(errors_of([lambda: torch.ort.synchronize(device)]))
                nn.utils.clip_grad_norm_(run.model.parameters(), 1.0)
                run.optimizer.step()
                run.optimizer.zero_grad()
        assert raised == 1
    runs[0].assert_same(runs[1])


@pytest.mark.parametrize("momentum", [0.1, None])
def test_a_bad_first_batch_leaves_no_gradient_and_is_not_counted(momentum, device):
    runs = [Run(where, "adamw", momentum=momentum) for where in (device, "cpu")]
    for run in runs:
        with pytest.raises(IndexError):
            run.backward(0, "first token").item()
    runs[0].assert_same(runs[1])


def test_a_bad_batch_in_a_closure_stops_the_step(device):
    runs = [Run(where, "adamw") for where in (device, "cpu")]
    for run in runs:
        run.step(0)
        run.optimizer.zero_grad()
        with pytest.raises(IndexError):
            run.optimizer.step(lambda r=run: r.backward(1, "label"))
        run.optimizer.step(closure=lambda r=run: r.backward(2))
    runs[0].assert_same(runs[1])


@pytest.mark.parametrize("optimizer", ["momentum", "fused adamw"])
@pytest.mark.parametrize("clips", [False, True])
def test_a_bad_batch_leaves_a_grad_scaler_ready_for_the_next(optimizer, clips):
    def step(run, scaler, label):
        run.optimizer.zero_grad()
        scores = run.model(torch.arange(8).view(2, 4).to(run.device))
        scaler.scale(F.cross_entropy(scores, torch.tensor([0, 1, 2, label]).to(run.device))).backward()
        if clips:
            scaler.unscale_(run.optimizer)
            nn.utils.clip_grad_norm_(run.model.parameters(), 1.0)
        scaler.step(run.optimizer)
        scaler.update()

    runs = [Run(where, optimizer) for where in ("ort", "cpu")]
    for run in runs:
        scaler = torch.amp.GradScaler(run.device)
        assert errors_of(functools.partial(step, run, scaler, label) for label in (0, 9, 1, 2)) == [1]
    runs[0].assert_same(runs[1])


def assert_goes_on_as_on_cpu(run, optimizer):
    twin = Run("cpu", optimizer)
    model, state, _ = run.saved()
    twin.model.load_state_dict(model)
    twin.optimizer.load_state_dict(state)
    for r in run, twin:
        r.step(8)
    run.assert_same(twin)


ALL = 2**62


@pytest.mark.parametrize(
    ("optimizer", "steps_before", "how", "count"),
    [
        ("adamw", 0, "alone", 1),
        ("momentum", 0, "fused", ALL),
        ("adamw", 1, "fused", ALL),
        ("fused adamw", 0, "fused", 1),
    ],
)
def test_the_nth_allocation_fails(optimizer, steps_before, how, count, device):
    whole = Run("cpu", optimizer)
    for seed in range(steps_before + 1):
        whole.step(seed)
    raised = 0
    for n in itertools.count():
        with stage(how):
            run = Run(device, optimizer)
            for seed in range(steps_before):
                run.step(seed)
            before = [p.cpu() for p in run.model.parameters()]
            had_gradients = False
            try:
                with refuse_allocations(n, count) as refusals:
                    run.optimizer.zero_grad()
                    run.backward(steps_before).item()
                    had_gradients = True
                    run.optimizer.step()
            except torch.OutOfMemoryError:
                raised += 1
                if not had_gradients:
                    torch.testing.assert_close(
                        [p.cpu() for p in run.model.parameters()], before, rtol=0, atol=0
                    )
                assert_goes_on_as_on_cpu(run, optimizer)
            else:
                run.assert_same(whole)
        if not refusals.happened:
            break
    # A graph that is refused once is run op by op, and so raises nothing.
    assert n > 20 and raised > (0 if how == "fused" and count == 1 else 20)


def test_the_nth_allocation_fails_while_weights_freeze(device):
    twin = nn.Sequential(nn.Conv2d(16, 32, 3), nn.ReLU(), nn.Flatten(), nn.Linear(128, 40)).requires_grad_(
        False
    )
    model, x = copy.deepcopy(twin).to(device), torch.randn(2, 16, 4, 4)
    for n in itertools.count():
        with stage("frozen"):
            try:
                with refuse_allocations(n) as refusals:
                    torch.testing.assert_close(model(x.to(device)).cpu(), twin(x))
            except torch.OutOfMemoryError:
                assert refusals.happened
            with torch_ort.capture() as graphs:
                torch.testing.assert_close(model(x.to(device)).cpu(), twin(x))
        assert graphs[0].frozen
        if not refusals.happened:
            break
    assert n > 1


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_a_cap_on_tensors_stops_the_first_step_anywhere(optimizer):
    capacity = torch.ort.mem_get_info()[1]
    for spare in itertools.count(0, 40):
        run = Run("ort", optimizer)
        run.backward(0).item()
        torch.ort.set_per_process_memory_fraction((torch.ort.memory_allocated() + spare) / capacity)
        try:
            run.optimizer.step()
            break
        except torch.OutOfMemoryError:
            pass
        finally:
            torch.ort.set_per_process_memory_fraction(1.0)
        assert_goes_on_as_on_cpu(run, optimizer)
    assert spare > 400


@pytest.mark.parametrize("how", ["alone", "fused"])
def test_a_size_that_was_refused_works_at_the_next_try(how, device):
    def run(rows):
        return (torch.ones(rows, 8).to(device) @ weight).neg().cpu()

    weight = torch.ones(8, 8).to(device)
    for n in itertools.count():
        with stage(how):
            run(3)
            with contextlib.suppress(torch.OutOfMemoryError), refuse_allocations(n) as refusals:
                run(4)
            assert run(4).equal(torch.full((4, 8), -8.0))
        if not refusals.happened:
            break
    assert n > 1


@pytest.mark.parametrize("change", [torch.float64, torch.channels_last])
def test_the_nth_allocation_fails_while_a_model_is_converted(change, device):
    twin = nn.Sequential(nn.Conv2d(3, 4, 3), nn.Conv2d(4, 4, 3))
    for n in itertools.count():
        model = copy.deepcopy(twin).to(device)
        with contextlib.suppress(torch.OutOfMemoryError), refuse_allocations(n) as refusals:
            model.to(**{"dtype" if change == torch.float64 else "memory_format": change})
            torch.ort.synchronize(device)
        torch.testing.assert_close(
            model.state_dict(), twin.state_dict(), check_device=False, check_dtype=False
        )
        if not refusals.happened:
            break
    assert n > 1


REPLACEMENTS = {
    "data": lambda norm, x: setattr(norm.weight, "data", norm.weight.data + x),
    "parameter": lambda norm, x: setattr(norm, "weight", nn.Parameter(norm.weight.data + x)),
    "buffer": lambda norm, x: setattr(norm, "running_mean", norm.running_mean + x),
}


@pytest.mark.parametrize("name", REPLACEMENTS)
def test_state_is_not_replaced_by_a_result_with_no_value(name, device):
    def train(device):
        norm, table = nn.BatchNorm1d(2).to(device), torch.arange(4.0).to(device)
        steps = [
            lambda i=i: REPLACEMENTS[name](norm, table[torch.tensor([1, i]).to(device)])
            for i in (0, 1, 2, 9, 3)
        ]
        return errors_of(steps), {key: value.cpu().tolist() for key, value in norm.state_dict().items()}

    assert train(device) == train("cpu")


def test_a_module_replaces_its_cache_without_a_flush():
    module = nn.Module()
    module.register_buffer("cache", torch.ones(2).to("ort"), persistent=False)
    with torch_ort.capture() as graphs:
        module.cache = module.cache + 1
        assert not graphs
    assert module.cache.tolist() == [2, 2]


def test_gradients_are_reset_at_the_next_step_if_that_ran_out_of_memory(monkeypatch):
    def refuse():
        raise MemoryError

    run = Run("ort", "momentum")
    with monkeypatch.context() as patch, pytest.raises(IndexError):
        patch.setattr(gc, "get_objects", refuse)
        patch.setattr(sys, "unraisablehook", lambda _: None)
        run.backward(0, "label").item()
    run.optimizer.step()
    assert all(p.grad is None for p in run.model.parameters())
