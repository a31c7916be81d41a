"""`compare()` runs a step on both devices."""

import pytest
import torch
from helpers import run_python
from torch import nn

import torch_ort


class WrongOnOrt(nn.Module):
    def __init__(self, fault):
        super().__init__()
        self.fault = fault

    def forward(self, x):
        return self.fault(x) if x.is_ort else x


def network(*middle):
    return nn.Sequential(nn.Linear(8, 16), nn.BatchNorm1d(16), nn.Sequential(*middle), nn.Linear(16, 2))


def train(model, optimizer, batch):
    optimizer.zero_grad()
    loss = nn.functional.cross_entropy(model(batch["x"]), batch["y"])
    loss.backward()
    optimizer.step()
    return loss


def compare_training(model, **options):
    batch = {"x": torch.randn(32, 8).to(model[0].weight.device), "y": torch.randint(2, (32,))}
    return torch_ort.compare(train, model, torch.optim.AdamW(model.parameters()), batch, steps=4, **options)


@pytest.mark.parametrize("where", ["cpu", "ort"])
def test_a_training_step_agrees_and_its_model_is_untouched(where, device):
    model = network(nn.GELU(), nn.Dropout()).to(where)
    before = {name: x.clone() for name, x in model.state_dict().items()}
    report = compare_training(model, device=device)
    assert report.agrees and not report.is_random and report.fallbacks == 0
    assert {"0", "2.1", "3", None} <= {difference.module for difference in report.compared}
    assert report.speed_up == report.cpu.step_ms / report.ort.step_ms > 0
    assert all(word in str(report) for word in ("step", "start-up", "memory", "They agree"))
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)


def test_an_optimizer_brings_its_state():
    model, batch = network(), {"x": torch.randn(4, 8), "y": torch.randint(2, (4,))}
    train(model, optimizer := torch.optim.Adam(model.parameters()), batch)
    assert torch_ort.compare(train, model, optimizer, batch=batch, steps=2).agrees


@pytest.mark.parametrize(
    "fault", [lambda x: x * 1.01, lambda x: x.where(x < 2, torch.nan), lambda x: x.flip(0)]
)
def test_the_first_module_that_differs_is_named(fault):
    report = compare_training(network(nn.Tanh(), nn.Linear(16, 16), nn.BatchNorm1d(16), WrongOnOrt(fault)))
    assert not report.agrees and report.first_difference.module == "2.3"
    assert "DIFFER, first in the output of 2.3 (WrongOnOrt)" in str(report)


def test_a_wrong_gradient_is_found():
    report = compare_training(network(WrongOnOrt(lambda x: 2 * x - x.detach())))
    assert report.first_difference.what.startswith("the gradient of 1.")


def test_the_tolerance_can_be_set():
    model, x = WrongOnOrt(lambda x: x * 1.01), torch.randn(4)
    assert [torch_ort.compare(model, x, steps=2, tolerance=t).agrees for t in (None, 0.02)] == [False, True]


def test_attention_with_dropout_agrees():
    layer = nn.TransformerEncoderLayer(8, 2, 16, dropout=0.3, batch_first=True)
    assert torch_ort.compare(
        lambda m, x: m(x).square().sum(0).max().backward(), layer, torch.randn(2, 5, 8), steps=2
    ).agrees


def test_noise_from_the_host_agrees_and_noise_from_the_device_is_explained():
    x, state = torch.ones(4), torch.get_rng_state()
    assert torch_ort.compare(lambda x: x + torch.randn(4).to(x), x, steps=2).agrees
    assert "draws random numbers" in str(torch_ort.compare(lambda x: x + torch.randn_like(x), x, steps=2))
    assert torch.get_rng_state().equal(state)


def test_memory_is_that_of_each_side():
    """In a heap with holes, `malloc` may give each of `cpu`'s steps other pages. So the process is new."""
    run_python("""
        import torch, torch_ort

        def step(x):
            held = x.repeat(50 * 2**18 if x.is_cpu else 150 * 2**18)
            return held[::4096].tolist() and x

        report = torch_ort.compare(step, torch.ones(1), steps=2)
        assert 45 < report.cpu.peak_mib < 100 and 140 < report.ort.peak_mib < 330, report
    """)


@pytest.mark.filterwarnings("ignore:.*falls back")
def test_fallbacks_are_told():
    assert torch_ort.compare(torch.linalg.eigvalsh, torch.eye(3), steps=2).fallbacks == 1


@pytest.mark.parametrize(
    ("step", "options", "message"),
    [
        (lambda: torch.ones(2) + 1, {}, "ran nothing on ort"),
        (lambda: None, {}, "nothing to compare"),
        (lambda: None, {"steps": 1}, "at least 2 steps"),
    ],
)
def test_misuse_is_refused(step, options, message):
    with pytest.raises(ValueError, match=message):
        torch_ort.compare(step, **options)


@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr])
def test_a_sparse_argument_is_moved(layout):
    assert torch_ort.compare(
        torch.sparse.mm, torch.eye(3).to_sparse(layout=layout), torch.randn(3, 2), steps=2
    ).agrees


class Drifting(torch.optim.SGD):
    def step(self):
        super().step()
        for parameter in self.param_groups[0]["params"]:
            parameter.data += parameter.is_ort


def test_a_wrong_update_is_found():
    model, batch = network(), {"x": torch.randn(4, 8), "y": torch.randint(2, (4,))}
    report = torch_ort.compare(train, model, Drifting(model.parameters()), batch, steps=2)
    assert report.first_difference.what == "the new value of 0.weight"


@pytest.mark.parametrize("wrap", [torch.Tensor.item, lambda y: y.cpu().numpy(), torch.distributions.Poisson])
@pytest.mark.parametrize("error", [0, 1])
def test_results_that_are_no_tensors_are_compared(wrap, error):
    report = torch_ort.compare(lambda x: wrap(x.exp().sum() + error * x.is_ort), torch.ones(2), steps=2)
    assert report.agrees == (not error)


def test_an_optimizer_that_was_not_passed_does_not_train_the_original():
    model, batch = network(), {"x": torch.randn(4, 8), "y": torch.randint(2, (4,))}
    optimizer, before = torch.optim.SGD(model.parameters()), model[0].weight.clone()
    with pytest.raises(ValueError, match="Pass it as an argument"):
        torch_ort.compare(lambda model, batch: train(model, optimizer, batch), model, batch)
    assert model[0].weight.equal(before)


def test_packed_sequences_and_computed_inputs():
    features = nn.Linear(3, 3)(torch.randn(4, 2, 3))
    packed = nn.utils.rnn.pack_padded_sequence(features, [4, 2])
    assert torch_ort.compare(nn.GRU(3, 2, 2, dropout=0.5), packed, steps=2).agrees


def test_a_lazy_module_is_refused():
    with pytest.raises(ValueError, match="Call it once first"):
        torch_ort.compare(nn.LazyLinear(2), torch.ones(3))
