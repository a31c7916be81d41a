import pytest
import torch
import torch.nn.functional as F
from networks import batch, gradients, loss_of, mlp, weights

LOWER = [torch.float16, torch.bfloat16]
# Each takes a float32 and a lower-precision matrix. None stands for the lower precision.
POLICIES = {
    "matmul": (lambda x, low: x @ low, None),
    "linear": (lambda x, low: F.linear(x, x, x[0]), None),
    "einsum": (lambda x, low: torch.einsum("ij,jk", x, low), None),
    "conv": (lambda x, low: F.conv1d(x[None], x[..., None], padding="same"), None),
    "attention": (lambda x, low: F.scaled_dot_product_attention(x[None], low[None], x[None]), None),
    "exp": (lambda x, low: low.exp(), torch.float32),
    "layer_norm": (lambda x, low: F.layer_norm(low, [4], x[0]), torch.float32),
    "mse_loss": (lambda x, low: F.mse_loss(low, x), torch.float32),
    "binary_cross_entropy": (lambda x, low: F.binary_cross_entropy(low, x), torch.float32),
    "softmax": (lambda x, low: low.softmax(0), torch.float32),
    "sum": (lambda x, low: low.sum(), torch.float32),
    "norm": (lambda x, low: low.norm(), torch.float32),
    "sum to a given dtype": (lambda x, low: low.sum(dtype=low.dtype), None),
    "sum of integers": (lambda x, low: (x * 9).long().sum(), torch.int64),
    "mixed dot": (lambda x, low: x[0].dot(low[0]), torch.float32),
    "lower dot": (lambda x, low: low[0].dot(low[1]), None),
    "double": (lambda x, low: x.double() @ x.double(), torch.float64),
    "unlisted": (lambda x, low: low.relu(), None),
}


@pytest.mark.parametrize("lower", LOWER)
@pytest.mark.parametrize("name", POLICIES)
def test_policy(name, lower):
    function, dtype = POLICIES[name]
    x = torch.rand(4, 4).to(lower).float()
    with torch.autocast("ort", lower):
        result = function(x.to("ort"), x.to("ort", lower))
    assert result.dtype == (dtype or lower)
    expected = function(x, x).to(result.dtype)
    torch.testing.assert_close(result.cpu(), expected)


def test_only_the_named_device_and_the_enabled_region_are_cast():
    on_host, on_device = torch.ones(2, 2), torch.ones(2, 2).to("ort")
    with torch.autocast("ort"):
        assert ((on_host @ on_host).dtype, (on_device @ on_device).dtype) == (torch.float32, torch.float16)
        with torch.autocast("ort", enabled=False):
            assert (on_device @ on_device).dtype == torch.float32
    with torch.autocast("cpu"):
        assert (on_device @ on_device).dtype == torch.float32


@pytest.mark.parametrize("lower", LOWER)
def test_gradients_match_the_cpus_autocast(device, lower):
    def run(where):
        model = mlp().to(where)
        with torch.autocast(where.type, lower):
            output = model(batch()[0].to(where))
        output.float().square().sum().backward()
        return gradients(model)

    step = torch.finfo(lower).eps
    torch.testing.assert_close(run(device), run(torch.device("cpu")), rtol=2 * step, atol=2 * step)


@pytest.mark.parametrize("fused", [False, True])
def test_grad_scaler_skips_a_step_that_overflows(device, fused):
    def run(where):
        model = mlp().to(where)
        optimizer = torch.optim.Adam(model.parameters(), lr=0.01, fused=fused)
        scaler = torch.amp.GradScaler(where.type, init_scale=8.0, growth_interval=2)
        scales = []
        for i, factor in enumerate([1, float("inf"), 1, 1]):
            optimizer.zero_grad()
            scaler.scale(loss_of(model, batch(i)) * factor).backward()
            scaler.step(optimizer)
            scaler.update()
            scales.append(scaler.get_scale())
        assert scales == [8, 4, 4, 8]
        return weights(model)

    torch.testing.assert_close(run(device), run(torch.device("cpu")))
