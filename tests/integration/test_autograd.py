import pytest
import torch
from helpers import assert_matches_cpu
from networks import batch, gradients, mlp, train
from torch import func
from torch.utils.checkpoint import checkpoint


def energy(x, w):
    return (x @ w).tanh().square().sum()


def gradient_penalty(x, w):
    (gradient,) = torch.autograd.grad(energy(x.requires_grad_(), w.requires_grad_()), x, create_graph=True)
    return torch.autograd.grad(gradient.square().sum(), (x, w))


TRANSFORMS = {
    "double backward": gradient_penalty,
    "grad": func.grad(energy, argnums=(0, 1)),
    "per-sample gradients": func.vmap(func.grad(energy, argnums=1), in_dims=(0, None)),
    "jacrev": func.jacrev(lambda x, w: (x @ w).sigmoid()),
    "jvp": lambda x, w: func.jvp(energy, (x, w), (x * 2, w * 3)),
    "hessian": func.hessian(energy),
    "functionalize": func.functionalize(lambda x, w: x.clone().t().mul_(2).t() @ w),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_transform(device, name):
    assert_matches_cpu(TRANSFORMS[name], torch.randn(3, 4), torch.randn(4, 2) / 2, device=device)


def test_ensemble(device):
    def run(where):
        models = [mlp(seed).to(where).eval() for seed in range(3)]
        parameters, _ = func.stack_module_state(models)
        x = batch()[0].to(where)
        return func.vmap(lambda p: func.functional_call(models[0], p, x))(parameters)

    torch.testing.assert_close(run(device).cpu(), run("cpu"))


def test_gradcheck():
    x, w = (torch.randn(2, 2, dtype=torch.float64).to("ort").requires_grad_() for _ in range(2))
    assert torch.autograd.gradcheck(energy, (x, w), fast_mode=True)
    assert torch.autograd.gradgradcheck(energy, (x, w), fast_mode=True)


@pytest.mark.parametrize("use_reentrant", [False, True])
@pytest.mark.parametrize("autocast", [False, True])
def test_checkpointing_repeats_the_dropout_and_the_casts(device, use_reentrant, autocast):
    def run(call):
        torch.manual_seed(0)
        model, x = mlp(dropout=0.5).to(device), batch()[0].to(device).requires_grad_()
        with torch.autocast("ort", enabled=autocast):
            output = call(model, x)
        output.float().square().sum().backward()
        return gradients(model), torch.ort.get_rng_state(device)

    expected = run(lambda model, x: model(x))
    torch.testing.assert_close(
        run(lambda model, x: checkpoint(model, x, use_reentrant=use_reentrant)), expected
    )


def test_activations_saved_on_the_host(device):
    with torch.autograd.graph.save_on_cpu(pin_memory=True, device_type="ort"):
        assert train(mlp().to(device)) == pytest.approx(train(mlp()), rel=1e-5)


def test_inference_mode(device):
    model, x = mlp().to(device), batch()[0]
    with torch.inference_mode():
        y = model(x.to(device)).mul_(2)  # Still queued when the mode ends.
    assert y.is_inference() and not y.requires_grad
    torch.testing.assert_close(y.cpu(), mlp()(x) * 2)
    with pytest.raises(RuntimeError, match="inference tensor"):
        y.add_(1)
    assert train(model) == pytest.approx(train(mlp()), rel=1e-5)


def test_queued_ops_run_inside_inference_mode(device):
    x = torch.ones(2).to(device).requires_grad_()
    y = x * 3
    with torch.inference_mode():
        assert y.tolist() == [3, 3]
    y.sum().backward()
    assert x.grad.tolist() == [3, 3]


def test_anomaly_detection_names_the_op():
    x = torch.zeros(2).to("ort").requires_grad_()
    with torch.autograd.set_detect_anomaly(True), pytest.warns(UserWarning, match="Error detected"):
        y = (x.sqrt() * 0).sum()
        with pytest.raises(RuntimeError, match="SqrtBackward0"):
            y.backward()
