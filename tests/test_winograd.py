import copy

import psutil
import pytest
import torch
from torch import nn

import torch_ort


@pytest.fixture(autouse=True)
def _high_precision():
    torch.set_float32_matmul_precision("high")
    yield
    torch.set_float32_matmul_precision("highest")


class Block(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.first, self.second = convolution(channels, channels), convolution(channels, channels)

    def forward(self, x):
        return (self.second(self.first(x).relu()) + x).relu()


class Branches(Block):
    """Two convolutions meet in one sum, and one of them is also a result."""

    def forward(self, x):
        a, b = self.first(x), self.second(x)
        shared = self.first[0](a + b)
        return torch.cat([shared, shared.relu(), self.second[0](shared) + x.mean((2, 3), keepdim=True)])


def convolution(channels, filters):
    norm = nn.BatchNorm2d(filters)
    for vector in (norm.weight, norm.bias, norm.running_mean):
        nn.init.normal_(vector)
    nn.init.uniform_(norm.running_var, 0.5, 2)
    return nn.Sequential(nn.Conv2d(channels, filters, 3, padding=1), norm)


def warm(twin, shape):
    """`twin` on the device, once it runs as one graph, and how many Winograd kernels that has."""
    model = copy.deepcopy(twin.eval().requires_grad_(False)).to("ort")
    for _ in range(4):
        with torch_ort.capture() as graphs:
            model(torch.randn(shape).to("ort")).cpu()
    (graph,) = graphs
    return model, graph.provider_nodes["WinogradConv"]


def assert_same_result(model, twin, x):
    with torch_ort.capture() as graphs:
        actual = model(x.to("ort")).cpu()
    assert graphs[0].provider_nodes["WinogradConv"]
    expected = twin(x)
    scale = expected[expected.isfinite()].abs().max().item()
    torch.testing.assert_close(actual, expected, rtol=0, atol=1e-5 * scale, equal_nan=True)


@pytest.mark.parametrize("padding", [0, 1, (3, 2)])
def test_one_session_serves_every_size_that_it_pays_for(padding):
    twin = nn.Sequential(nn.Conv2d(56, 72, 3, padding=padding, bias=padding != 1), nn.LeakyReLU())
    model, _ = warm(twin, (1, 56, 30, 30))
    before = torch_ort.stats().sessions_created
    for batch, height, width in [(1, 30, 30), (3, 17, 23), (40, 6, 6), (5, 41, 32)]:
        assert_same_result(model, twin, torch.randn(batch, 56, height, width))
    assert torch_ort.stats().sessions_created == before


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize(("network", "kernels"), [(Block, 2), (Branches, 4)])
def test_the_nodes_after_a_convolution(network, kernels, layout):
    twin = network(64).to(memory_format=layout)
    model, count = warm(twin, (1, 64, 25, 27))
    assert count == kernels
    for batch in (1, 2):
        assert_same_result(model, twin, torch.randn(batch, 64, 25, 27))


@pytest.mark.parametrize("relu", [False, True])
@pytest.mark.parametrize("value", [torch.nan, torch.inf, -torch.inf, 3e38])
def test_an_extreme_input_reaches_only_its_own_windows(value, relu):
    twin = nn.Sequential(nn.Conv2d(64, 64, 3, padding=1), nn.ReLU() if relu else nn.LeakyReLU())
    model, _ = warm(twin, (2, 64, 22, 22))
    x = torch.randn(2, 64, 22, 22)
    for place in [(0, 0, 0, 0), (0, 9, 7, 8), (0, 10, 8, 8), (1, 63, 21, 21), (1, 5, 13, 2)]:
        x[place] = value
    assert_same_result(model, twin, x)


@pytest.mark.parametrize(
    ("channels", "size", "options"),
    [
        (64, 7, {}),
        (60, 32, {}),
        (8, 32, {}),
        (64, 64, {"stride": 2}),
        (64, 32, {"dilation": 2}),
        (128, 32, {"groups": 2}),
    ],
)
def test_other_convolutions_stay_direct(channels, size, options):
    _, count = warm(
        nn.Sequential(nn.Conv2d(channels, 64, 3, **options), nn.ReLU()), (1, channels, size, size)
    )
    assert count == 0


def test_the_layers_share_their_working_space():
    def working_space(depth):
        model, count = warm(nn.Sequential(*[convolution(64, 64) for _ in range(depth)]), (1, 64, 56, 56))
        assert count == depth
        torch.ort.empty_cache()
        before = psutil.Process().memory_info().rss
        model(torch.randn(1, 64, 56, 56).to("ort")).cpu()
        return psutil.Process().memory_info().rss - before

    assert working_space(24) < working_space(2) + (16 << 20)


def test_a_warm_model_follows_the_precision():
    twin = nn.Sequential(nn.Conv2d(64, 64, 3, padding=1, bias=False), nn.ReLU())
    nn.init.ones_(twin[0].weight)
    model, _ = warm(twin, (1, 64, 32, 32))
    mask = (torch.rand(1, 1, 32, 32) < 0.05).float().repeat(1, 64, 1, 1)
    for precision in ("highest", "medium", "highest"):
        torch.set_float32_matmul_precision(precision)
        for _ in range(6):
            with torch_ort.capture() as graphs:
                counts = model(mask.to("ort")).cpu()
            assert precision != "highest" or torch.equal(counts, twin(mask))
        assert graphs[0].provider_nodes["WinogradConv"] == (precision != "highest")


@pytest.mark.parametrize("order", [("high", "highest"), ("highest", "high")])
@pytest.mark.parametrize("same_input", [False, True])
def test_the_precision_holds_for_each_op_of_a_queue(order, same_input):
    weight = torch.ones(64, 64, 3, 3)
    x = torch.randint(2, (1, 64, 32, 32)).float()
    x[..., 18:] = -1e9
    on_device, results = weight.to("ort"), {}
    with torch_ort.capture() as graphs, torch_ort.testing.stage("frozen"):
        inputs = [x.to("ort")] * 2 if same_input else [x.to("ort"), x.to("ort")]
        for precision in order:
            torch.set_float32_matmul_precision(precision)
            results[precision] = torch.conv2d(inputs.pop(), on_device)
    assert [graph.provider_nodes["WinogradConv"] for graph in graphs] == [0 if same_input else 1]
    assert torch.equal(results["highest"].cpu()[..., :16], torch.conv2d(x, weight)[..., :16])
