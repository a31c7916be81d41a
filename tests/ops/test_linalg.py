"""Factorizations and FFTs fall back, and pass conjugate views on the way."""

import pytest
import torch
from helpers import assert_matches_cpu

pytestmark = pytest.mark.filterwarnings("ignore:.*falls back")


@pytest.mark.parametrize(
    "function",
    [
        lambda x: torch.fft.ifft(x).abs(),
        torch.fft.hfft,
        lambda x: torch.fft.ihfft2(x).imag,
        lambda x: torch.linalg.eigvals(x).abs(),
        torch.linalg.svdvals,
        lambda x: torch.linalg.solve(x, x.T),
    ],
)
def test_values_and_gradients(device, function):
    x = torch.randn(4, 4, dtype=torch.float64)
    assert_matches_cpu(function, x, device=device, strict=False, grad=True)
