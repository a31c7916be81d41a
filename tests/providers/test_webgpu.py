"""The WebGPU plugin, which `make webgpu` runs over software Vulkan."""

import pytest
import torch
import torch.nn.functional as F
from helpers import assert_matches_cpu
from provider_support import bound

import torch_ort

pytestmark = pytest.mark.webgpu


@pytest.mark.parametrize("stage", ["alone", "fused", "frozen"])
def test_nan_is_kept(stage):
    def function(x):
        return x.relu(), x.clamp(-1, 1), x.maximum(x.flip(0)), x.softmax(0), x.softmax(1), x.log_softmax(1)

    x = torch.randn(6, 8)
    x[0, 0], x[1, 1], x[2, 2], x[3] = torch.nan, torch.inf, -torch.inf, -torch.inf
    with torch_ort.testing.stage(stage):
        assert_matches_cpu(function, x, device=bound("webgpu"))


def test_temporaries_survive_uploads_in_the_middle_of_a_graph():
    def gradient(x, target):
        x = x.detach().requires_grad_()
        return torch.autograd.grad(F.cross_entropy(x * 2, target), x)

    with torch_ort.testing.stage("fused"):
        assert_matches_cpu(gradient, torch.randn(64, 10), torch.randint(10, (64,)), device=bound("webgpu"))
