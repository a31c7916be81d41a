"""Products with torchao's weight-only tensors, which read the codes as they are stored."""

import copy
import io
import math
import random

import pytest
import torch
from helpers import run_python
from torch import nn
from torchao.quantization import (
    Int8WeightOnlyConfig,
    IntxWeightOnlyConfig,
    MappingType,
    PerAxis,
    PerGroup,
    quantize_,
)

import torch_ort
from torch_ort.testing import stage

CONFIGS = {
    "8 bits": Int8WeightOnlyConfig(),
    "8 bits in groups": IntxWeightOnlyConfig(torch.int8, PerGroup(64)),
    "4 bits": IntxWeightOnlyConfig(torch.int4, PerGroup(32)),
    "4 bits by row": IntxWeightOnlyConfig(torch.int4, PerAxis(0)),
    "4 bits in small groups": IntxWeightOnlyConfig(torch.int4, PerGroup(8)),
    "4 bits with zeros": IntxWeightOnlyConfig(torch.int4, PerGroup(64), mapping_type=MappingType.ASYMMETRIC),
}


def layers(config, inputs=128, outputs=70, dtype=torch.float32, device="ort"):
    """One quantized layer on cpu, and on the device."""
    layer = nn.Linear(inputs, outputs, dtype=dtype).requires_grad_(False)
    quantize_(layer, CONFIGS[config])
    return layer, copy.deepcopy(layer).to(device)


def assert_agree(layer, moved, x):
    with torch_ort.strict(), stage("fused"), torch_ort.capture() as graphs:
        actual = moved(x.to(moved.weight.device)).cpu()
    expected = layer(x)
    steps = 32 if x.dtype == torch.float32 else 2
    allowed = steps * torch.finfo(x.dtype).eps * expected.nan_to_num(0, 0, 0).abs().max().item()
    torch.testing.assert_close(actual, expected, rtol=0, atol=allowed, equal_nan=True)
    return graphs


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("config", CONFIGS)
def test_products(config, dtype):
    rng = random.Random(0)
    for rows in 1, 1, 2, 3, 5, 8, 9, 70:
        inputs, outputs = 64 * rng.choice([1, 2, 9, 40]), rng.choice([2, 5, 64, 301])
        (graph,) = assert_agree(*layers(config, inputs, outputs, dtype), torch.randn(rows, inputs).to(dtype))
        assert graph.provider_nodes["QuantizedGemm"] == 1


@pytest.mark.parametrize("instructions", ["baseline", "avx2"])
def test_with_narrower_vectors(instructions):
    arguments = [__file__, "-q", "-p", "no:cacheprovider", "-k", "test_products and not dtype2 or special"]
    run_python(
        f"import pytest; raise SystemExit(pytest.main({arguments}))", env={"TORCH_ORT_SIMD": instructions}
    )


@pytest.mark.parametrize("inputs", [2, 7, 45, 130])
def test_rows_of_any_length(inputs):
    for config in "8 bits", "4 bits by row":
        assert_agree(*layers(config, inputs), torch.randn(1, inputs))


@pytest.mark.parametrize("special", [math.nan, math.inf, 0.0, 1e33])
@pytest.mark.parametrize("config", ["8 bits", "4 bits", "4 bits with zeros"])
def test_special_values(config, special):
    for rows in 1, 20:
        x = torch.randn(rows, 128)
        x[0, 37] = special
        assert_agree(*layers(config), x)


@pytest.mark.parametrize("config", ["8 bits", "4 bits"])
def test_on_another_provider(config, test_provider):
    assert_agree(*layers(config, device=test_provider), torch.randn(3, 128))


@pytest.mark.parametrize("config", ["8 bits", "4 bits"])
def test_the_gradient_of_the_input(config):
    def gradient(layer, x):
        return torch.autograd.grad(layer(x.requires_grad_()).square().sum(), x)[0].cpu()

    (layer, moved), x = layers(config), torch.randn(5, 128)
    expected = gradient(layer, x.clone())
    for _ in range(4):
        with torch_ort.strict():
            torch.testing.assert_close(gradient(moved, x.to("ort")), expected)


def test_codes_that_were_packed_can_be_read_written_and_saved():
    (layer, moved), x = layers("4 bits"), torch.randn(1, 128)
    for turn in range(20):
        assert_agree(layer, moved, x)
        assert torch.equal(moved.weight.qdata.cpu(), layer.weight.qdata)
        for module in layer, moved:
            module.weight.qdata[turn].neg_().clamp_(-8, 7)
    assert_agree(layer, moved, x)
    torch.save(moved.state_dict(), file := io.BytesIO())
    loaded = torch.load(io.BytesIO(file.getvalue()), map_location="cpu")
    assert torch.equal(loaded["weight"].qdata, layer.weight.qdata)


def test_codes_that_do_not_fit_four_bits_are_not_packed():
    layer, moved = layers("4 bits")
    for module in layer, moved:
        module.weight.qdata[3, 5] = 100
    assert_agree(layer, moved, torch.randn(1, 128))


@pytest.mark.parametrize("config", ["8 bits", "4 bits"])
def test_quantizing_on_the_device(config):
    layer = nn.Linear(128, 70).requires_grad_(False)
    moved = copy.deepcopy(layer).to("ort")
    with torch_ort.strict():
        for module in layer, moved:
            quantize_(module, CONFIGS[config])
    assert_agree(layer, moved, torch.randn(2, 128))
