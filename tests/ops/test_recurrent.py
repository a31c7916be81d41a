import pytest
import torch
from helpers import assert_matches_cpu
from torch import nn
from torch.func import functional_call
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence


def assert_run_matches(module, run, x, **options):
    """`run(forward, x)` calls the module; its parameters are compared as arguments."""

    def function(parameters, x):
        return run(lambda *args: functional_call(module, parameters, args), x)

    assert_matches_cpu(function, dict(module.named_parameters()), x, grad=True, **options)


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
@pytest.mark.parametrize("options", [{"bias": False}, {"num_layers": 2, "bidirectional": True}])
def test_sequences(kind, options, device):
    assert_run_matches(
        kind(3, 4, **options), lambda forward, x: forward(x), torch.randn(3, 2, 3), device=device
    )


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.RNN])
def test_packed_sequences(kind, device):
    def run(forward, x):
        y, state = forward(pack_padded_sequence(x, [2, 4, 1], enforce_sorted=False))
        return pad_packed_sequence(y), state

    assert_run_matches(kind(3, 4, bidirectional=True), run, torch.randn(4, 3, 3), device=device)


@pytest.mark.parametrize("state", [0, 1])
def test_a_gradient_through_one_state_alone(state):
    assert_run_matches(nn.LSTMCell(3, 4), lambda forward, x: forward(x)[state], torch.randn(2, 3))


@pytest.mark.parametrize("kind", [nn.LSTMCell, nn.GRUCell])
def test_saturated_gates_and_an_empty_batch(kind):
    for x in (torch.randn(2, 3) * 1e4, torch.randn(0, 3)):
        assert_run_matches(kind(3, 4), lambda forward, x: forward(x), x)


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_second_derivatives(kind):
    def run(forward, x):
        return torch.autograd.grad(forward(x)[0].square().sum(), x, create_graph=True)

    assert_run_matches(kind(3, 4), run, torch.randn(2, 2, 3))
