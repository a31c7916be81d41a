"""Tracing, export and differentiation of the ops that take another route here than on cpu."""

import copy
import io

import onnxruntime
import pytest
import torch
from helpers import run_python
from torch import nn
from torch.func import functional_call, functionalize, grad, hessian, jvp, vmap
from torch.fx.experimental.proxy_tensor import make_fx

import torch_ort
from torch_ort.versions import HAS_TORCHSCRIPT

pytestmark = pytest.mark.filterwarnings("ignore")


class First(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, x):
        return self.inner(x)[0]


MODULES = {
    "convolution": lambda: (nn.Conv2d(2, 3, 3), torch.randn(2, 2, 4, 4)),
    "transposed": lambda: (nn.ConvTranspose1d(2, 3, 3, 2), torch.randn(2, 2, 4)),
    "lstm_cell": lambda: (First(nn.LSTMCell(3, 4)), torch.randn(2, 3)),
    "gru_cell": lambda: (nn.GRUCell(3, 4, bias=False), torch.randn(2, 3)),
}


def traced(module, x):
    file = io.BytesIO()
    torch.jit.save(torch.jit.trace(module, x * 0), file)
    file.seek(0)
    loaded = torch.jit.load(file)
    return loaded(x), torch.autograd.grad(loaded(x).square().sum(), list(loaded.parameters()))


@torch.no_grad()
def traced_without_grad(module, x):
    return torch.jit.trace(module, x * 0)(x)


TRACERS = [traced, traced_without_grad] if HAS_TORCHSCRIPT else []


def exported(module, x):
    return torch.export.export(module, (x * 0,)).module()(x)


def as_onnx(module, x):
    file = io.BytesIO()
    torch.onnx.export(module, (x * 0,), file, input_names=["x"], dynamo=False)
    return onnxruntime.InferenceSession(file.getvalue()).run(None, {"x": x.cpu().numpy()})


def as_functional_fx(module, x):
    return make_fx(functionalize(module))(x * 0)(x)


def forward_derivative(module, x):
    return jvp(module, (x,), (x.cos(),))


def second_derivatives(module, x):
    return hessian(lambda x: module(x).sin().sum())(x)


def gradients_by_sample(module, x):
    gradient = grad(lambda parameters, x: functional_call(module, parameters, x).sin().sum())
    return vmap(gradient, (None, 0))(dict(module.named_parameters()), torch.stack([x, 2 * x]))


def assert_transform_matches(transform, module, x):
    moved = copy.deepcopy(module).to("ort")
    with torch_ort.strict():
        actual = transform(moved, x.to("ort"))
    torch.testing.assert_close(actual, transform(module, x), check_device=False)


@pytest.mark.parametrize("name", MODULES)
@pytest.mark.parametrize("transform", [*TRACERS, exported, as_onnx, forward_derivative, second_derivatives])
def test_transforms(transform, name):
    assert_transform_matches(transform, *MODULES[name]())


@pytest.mark.parametrize("transform", [as_functional_fx, gradients_by_sample])
def test_more_transforms_of_a_convolution(transform):
    assert_transform_matches(transform, *MODULES["convolution"]())


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_forward_derivative_of_a_sequence(kind):
    """In float32, the LSTM of cpu has none."""
    assert_transform_matches(forward_derivative, First(kind(3, 4).double()), torch.randn(2, 2, 3).double())


@pytest.mark.parametrize("name", ["lstm_cell", "gru_cell"])
def test_a_cell_goes_to_onnx_through_export(name):
    def through_export(module, x):
        model = torch.onnx.export(module.eval(), (x * 0,), input_names=["x"], verbose=False).model_proto
        return onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": x.cpu().numpy()})

    assert_transform_matches(through_export, *MODULES[name]())


@pytest.mark.skipif(not HAS_TORCHSCRIPT, reason="this release has no torch.jit.trace")
def test_a_trace_of_a_backward_pass_warns_and_says_what_works():
    run_python("""
        import pytest, torch, torch_ort, warnings

        def step(x):
            return x + torch.autograd.grad(x.sin().sum(), x)[0]

        example, x = (torch.full((2,), n, device="ort", requires_grad=True) for n in (0.0, 3.0))
        with warnings.catch_warnings(record=True) as caught, torch.autograd.set_multithreading_enabled(False):
            traced = torch.jit.trace(step, example, check_trace=False)
        assert not any("backward pass" in str(warning.message) for warning in caught)
        torch.testing.assert_close(traced(x).cpu(), step(x).cpu())
        with pytest.warns(UserWarning, match="set_multithreading_enabled"):
            torch.jit.trace(step, example, check_trace=False)
    """)
