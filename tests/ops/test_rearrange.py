import pytest
import torch
import torch.nn.functional as F
from helpers import assert_matches_cpu

REARRANGEMENTS = [
    lambda x: torch.cat([x.new_empty(0), x, x[:, :0], x.double()], 1),
    lambda x: x.flip(0, 3),
    lambda x: x.roll(-7, 2),
    lambda x: x.repeat(2, 1, 1, 2, 1),
    lambda x: x.repeat_interleave(torch.tensor([2, 0, 0, 3], device=x.device), 1),
    lambda x: x.triu(-1),
    lambda x: F.pad(x, (2, -1, -6, 2), value=-torch.inf),
    lambda x: F.pad(x, (1, 2, 3, 0, 1, 0), value=3),
    lambda x: F.pad(x, (4, -2, -1, 5), "reflect"),
    lambda x: F.pad(x, (7, -2, -1, 3), "replicate"),
    lambda x: F.pixel_shuffle(x, 2),
    lambda x: F.pixel_unshuffle(x, 3),
    lambda x: F.channel_shuffle(x, 2),
    lambda x: x[-1, :, 1::4, -4:99],
]


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("function", REARRANGEMENTS)
def test_values_gradients_and_layout(function, layout):
    def with_layout(x):
        y = function(x)
        return y, y.is_contiguous(), y.is_contiguous(memory_format=torch.channels_last)

    assert_matches_cpu(with_layout, torch.randn(2, 4, 6, 6).contiguous(memory_format=layout), grad=True)


@pytest.mark.parametrize("function", REARRANGEMENTS[:-4])
def test_an_empty_batch(function):
    assert_matches_cpu(function, torch.randn(0, 4, 6, 6), grad=True)


@pytest.mark.parametrize(
    "make",
    [
        lambda **o: torch.arange(2**60 + 1, 2**60 + 9, 3, **o),
        lambda **o: torch.arange(5, -6, -4, dtype=torch.int8, **o),
        lambda **o: torch.arange(0, 1, 0.1, **o),
        lambda **o: torch.arange(0.5, 4, 1.5, dtype=torch.int32, **o),
        lambda **o: torch.arange(0.5, 4.2, 1.5, dtype=torch.int64, **o),
        lambda **o: torch.arange(6, out=torch.empty(2, 3, **o)),
        lambda **o: torch.linspace(0, 1, 6, out=torch.empty(0, **o)),
        lambda **o: torch.cat([torch.arange(2, **o)] * 2, out=torch.empty(0, **o)),
        lambda **o: torch.arange(3, 3, **o),
        lambda **o: torch.linspace(0.1, 7, 1, **o),
        lambda **o: torch.linspace(-3, 9, 8, dtype=torch.int64, **o),
        lambda **o: torch.logspace(-3, 2, 6, dtype=torch.float64, **o),
        lambda **o: torch.eye(2, 3, dtype=torch.bool, **o),
        lambda **o: [torch.tril_indices(3, 5, k, **o) for k in (-9, -2, 0, 3, 9)],
        lambda **o: [torch.triu_indices(5, 3, k, **o) for k in (-9, -2, 0, 2, 9)],
    ],
)
def test_ranges(make):
    assert_matches_cpu(lambda x: make(device=x.device), torch.empty(0))


def test_filling_an_expanded_or_strided_view(device):
    def fill(x):
        return x[0].expand(2, 4).fill_(2) + x[1:, ::2].zero_().sum() + x[2, 1].expand(4).zero_()

    for _ in range(3):
        assert_matches_cpu(fill, torch.ones(3, 4), device=device)
