import math
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from helpers import assert_matches_cpu

MODES = [
    {"mode": "nearest"},
    {"mode": "nearest-exact"},
    {"mode": "bilinear"},
    {"mode": "bilinear", "align_corners": True},
    {"mode": "bicubic"},
    {"mode": "bilinear", "antialias": True},
    {"mode": "bicubic", "antialias": True},
    {"mode": "lanczos", "antialias": True},
]


# A factor of 1.05 leaves a size as it is, and 2.05 doubles it.
@pytest.mark.parametrize(
    "target", [{"size": (3, 20)}, {"scale_factor": 1.05}, {"scale_factor": (0.6, 2.05)}], ids=str
)
@pytest.mark.parametrize("options", MODES, ids=str)
def test_interpolate(options, target, device):
    assert_matches_cpu(
        partial(F.interpolate, **options, **target), torch.randn(2, 3, 9, 7), device=device, grad=True
    )


@pytest.mark.parametrize("options", MODES, ids=str)
def test_nan_stays_near_its_place(options, device):
    x = torch.randn(1, 1, 12, 12)
    x[..., 5, 7] = math.nan
    assert_matches_cpu(partial(F.interpolate, size=(17, 7), **options), x, device=device)


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact", "linear"])
def test_positions_in_a_long_row(mode):
    assert_matches_cpu(partial(F.interpolate, size=3001, mode=mode), torch.randn(1, 1, 1234), grad=True)


@pytest.mark.parametrize("mode", ["nearest", "trilinear"])
def test_volume(mode, device):
    resize = partial(F.interpolate, size=(4, 2, 9), mode=mode)
    assert_matches_cpu(resize, torch.randn(1, 2, 3, 5, 4), device=device, grad=True)


def test_nearest_of_bytes():
    assert_matches_cpu(partial(F.interpolate, size=5), torch.randint(256, (1, 2, 3, 7), dtype=torch.uint8))


@pytest.mark.parametrize("align_corners", [False, True])
@pytest.mark.parametrize("padding_mode", ["zeros", "border", "reflection"])
@pytest.mark.parametrize(("mode", "dims"), [("bilinear", 2), ("nearest", 2), ("bicubic", 2), ("bilinear", 3)])
def test_grid_sample(mode, dims, padding_mode, align_corners, device):
    sample = partial(F.grid_sample, mode=mode, padding_mode=padding_mode, align_corners=align_corners)
    x, grid = torch.randn(2, 3, *(4, 5, 3)[:dims]), torch.randn(2, *(9, 8, 1)[:dims], dims) * 1.5
    assert_matches_cpu(sample, x, grid, device=device, grad=True, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("padding_mode", ["zeros", "border"])
def test_points_that_are_not_finite(padding_mode, device):
    grid = torch.tensor([math.nan, math.inf, -math.inf, 1e30, 0.3]).view(1, 1, 5, 1).expand(1, 1, 5, 2)
    sample = partial(F.grid_sample, padding_mode=padding_mode, align_corners=False)
    assert_matches_cpu(sample, torch.randn(1, 2, 3, 3), grid, device=device)


def test_spatial_transformer():
    def transform(theta, x):
        return F.grid_sample(x, F.affine_grid(theta, [2, 1, 4, 5], align_corners=False), align_corners=False)

    assert_matches_cpu(
        transform, torch.randn(2, 2, 3), torch.randn(2, 1, 6, 6), grad=True, rtol=1e-4, atol=1e-4
    )


def test_positions_in_a_wide_image():
    x, grid = torch.randn(1, 1, 3, 733), torch.rand(1, 9, 99, 2) * 2 - 1
    assert_matches_cpu(partial(F.interpolate, size=(4, 1001), mode="bicubic"), x, grad=True)
    assert_matches_cpu(partial(F.grid_sample, align_corners=False), x, grid)


@pytest.mark.parametrize("padding_mode", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("mode", ["bilinear", "nearest"])
def test_points_in_a_volume_that_are_not_finite(mode, padding_mode, device):
    grid = torch.rand(1, 1, 3, 3, 3)
    grid.diagonal(dim1=3, dim2=4).copy_(torch.tensor([[math.nan], [math.inf], [-math.inf]]))
    sample = partial(F.grid_sample, mode=mode, padding_mode=padding_mode, align_corners=False)
    assert_matches_cpu(sample, torch.randn(1, 2, 3, 4, 5), grid, device=device, grad=True)


def test_the_nearest_point_keeps_its_sign_of_zero():
    def signs(x, grid):
        return F.grid_sample(x, grid, "nearest", align_corners=False).signbit()

    assert_matches_cpu(signs, torch.full((1, 1, 2, 2), -0.0), torch.tensor([[[[0.5, 0.5], [3.0, 0.0]]]]))
