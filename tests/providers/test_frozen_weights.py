"""However many programs read a weight, a provider holds one copy of it at most."""

import gc

import torch
from provider_support import bound, counter, inferred, pair
from torch import nn

from torch_ort.targets import probes

TAILS = [nn.Tanh(), nn.ReLU(), nn.Sigmoid()]


def programs(device):
    model, moved = pair(nn.Sequential(*[nn.Linear(1024, 1024) for _ in range(3)]), device)
    x = torch.randn(1, 1024)

    def run(tail):
        y, graphs = inferred(nn.Sequential(moved, tail), device, x)
        torch.testing.assert_close(y, tail(model(x)))
        return graphs[-1].frozen

    return run


def live_mib():
    gc.collect()
    torch.ort.empty_cache()
    return counter("live_bytes") / 2**20


def test_kernels_read_large_weights_where_they_lie():
    run = programs(bound())
    before = live_mib()
    for tail in TAILS * 6:
        run(tail)
    assert live_mib() - before < 1


def test_a_provider_that_compiles_has_them_in_the_program_that_runs_most(monkeypatch):
    monkeypatch.setattr(probes, "compiles", lambda provider: True)
    run = programs(bound())
    before = live_mib()
    assert [[run(tail) for _ in range(10)][-1] for tail in TAILS] == [True] * 3
    assert 12 <= live_mib() - before < 13
    # Programs that take turns do not take the weights from each other.
    frozen = [[run(tail) for tail in TAILS] for _ in range(30)]
    assert frozen == [[False, False, True]] * 30 and live_mib() - before < 13
