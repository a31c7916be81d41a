"""Three training steps of real architectures, wholly on ORT, against `cpu`."""

import copy

import pytest
import torch
from zoo import MODELS

import torch_ort


def gradients(model):
    return torch.cat([p.grad.cpu().flatten() for p in model.parameters() if p.grad is not None])


def assert_trains_like_cpu(name, device):
    reference, loss = MODELS[name]()
    model = copy.deepcopy(reference).to(device)
    optimizers = [torch.optim.SGD(m.parameters(), lr=0.01) for m in (reference, model)]
    for _ in range(3):  # The first runs op by op, the others as graphs.
        with torch_ort.strict():
            losses = [loss(reference, "cpu"), loss(model, device)]
            for value, optimizer in zip(losses, optimizers, strict=True):
                optimizer.zero_grad()
                value.backward()
                optimizer.step()
        torch.testing.assert_close(losses[1].cpu(), losses[0], rtol=1e-4, atol=1e-5)
        expected = gradients(reference)
        torch.testing.assert_close(gradients(model), expected, rtol=1e-3, atol=1e-4 * expected.abs().max())
        torch.testing.assert_close(
            model.state_dict(), reference.state_dict(), rtol=1e-4, atol=1e-5, check_device=False
        )
        # An untrained MobileNetV2 is chaotic: even on cpu, float32 and float64 part ways in three steps.
        reference.load_state_dict(model.state_dict())
    with torch_ort.strict(), torch.no_grad():
        torch.testing.assert_close(
            loss(model.eval(), device).cpu(), loss(reference.eval(), "cpu"), rtol=1e-4, atol=1e-5
        )


@pytest.mark.parametrize("name", MODELS)
def test_on_the_cpu_provider(name, mode):
    assert_trains_like_cpu(name, "ort")


@pytest.mark.parametrize("name", ["conv_net", "gpt2"])
def test_on_the_test_provider(name, test_provider):
    assert_trains_like_cpu(name, test_provider)


@pytest.mark.openvino
@pytest.mark.parametrize("name", ["conv_net", "gpt2"])
def test_on_openvino(name, openvino):
    assert_trains_like_cpu(name, openvino)


OPTIMIZERS = [
    name for name in torch.optim.__all__ if name[0].isupper() and name not in ("Optimizer", "SparseAdam")
]


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_every_dense_optimizer_with_clipping(name):
    reference, loss = MODELS["gru"]()

    def train(device):
        model = copy.deepcopy(reference).to(device)
        parameters = [p for p in model.parameters() if name != "Muon" or p.dim() == 2]
        optimizer = getattr(torch.optim, name)(
            parameters, lr=0.01, **({"max_iter": 3} if name == "LBFGS" else {})
        )

        def closure():
            optimizer.zero_grad()
            value = loss(model, device)
            value.backward()
            torch.nn.utils.clip_grad_norm_(parameters, 0.3)
            torch.nn.utils.clip_grad_value_(parameters, 0.05)
            return value

        with torch_ort.strict():
            return [optimizer.step(closure).item() for _ in range(4)]

    assert train("ort") == pytest.approx(train("cpu"), rel=1e-4)
