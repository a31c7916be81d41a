"""The fused elementwise kernel, on each instruction set, against float64."""

import os
from pathlib import Path

import pytest
import torch
from helpers import assert_matches_cpu, run_python

import torch_ort

SPECIAL = [0.0, -0.0, float("inf"), -float("inf"), float("nan"), 1e-40, 3e38, -3e38, 88.7, -103.0]


@pytest.mark.parametrize("name", ["exp", "log", "tanh", "erf", "sqrt", "sin", "cos", "tan"])
def test_functions_are_accurate_over_the_whole_range(name):
    wide = torch.logspace(-38, 38, 5001)
    x = torch.cat(
        [wide, -wide, torch.linspace(-6, 6, 20001), torch.linspace(-100, 88, 5001), torch.tensor(SPECIAL)]
    )
    with torch_ort.capture() as graphs:
        actual = getattr(x.to("ort"), name)().cpu()
    assert graphs[0].provider_nodes == {"Elementwise": 1}
    torch.testing.assert_close(
        actual, getattr(x.double(), name)().float(), rtol=4e-7, atol=3e-45, equal_nan=True
    )


@pytest.mark.parametrize("name", ["floor", "ceil", "round", "trunc"])
def test_whole_numbers_are_exact_and_keep_their_sign(name):
    edges = torch.tensor([2.0**22, 2.0**23, 2.0**24]).view(-1, 1) + torch.arange(-4, 4) / 2
    x = torch.cat([torch.arange(-40, 40) / 8, edges.flatten(), -edges.flatten(), torch.tensor(SPECIAL)])
    actual, expected = getattr(x.to("ort"), name)().cpu(), getattr(x, name)()
    torch.testing.assert_close([actual, 1 / actual], [expected, 1 / expected], rtol=0, atol=0, equal_nan=True)


def test_waves_reach_one_and_never_pass_it():
    x = (torch.arange(-400, 400) * (torch.pi / 2)).to("ort")
    assert x[1::2].sin().abs().eq(1).all() and x[::2].cos().abs().eq(1).all()
    assert x.new_tensor(-0.0).sin().signbit()


def test_remainders_are_exact():
    x = torch.cat([torch.arange(-60, 60) / 10, torch.logspace(-44, 38, 300), torch.tensor(SPECIAL)])
    x, y = x[:, None], torch.cat([x, x.nextafter(x * 2), -x])
    actual, expected = x.to("ort").fmod(y.to("ort")).cpu(), x.double().fmod(y.double()).float()
    torch.testing.assert_close([actual, 1 / actual], [expected, 1 / expected], rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize(
    "shapes",
    [
        [(), (), ()],
        [(1031,), (1,), (1031,)],
        [(3, 700), (700,), (3, 1)],
        [(5, 6, 7, 7), (6, 1, 1), (5, 1, 7, 1)],
        [(300, 1), (1, 1100), (300, 1100)],
    ],
)
def test_a_chain_broadcasts_and_is_one_node(shapes):
    def chain(a, b, mask):
        return torch.where(mask & (a > b), a * b + 2, (a - b).abs()), a > b

    a, b, c = map(torch.randn, shapes)
    for _ in range(3):
        with torch_ort.capture() as graphs:
            assert_matches_cpu(chain, a, b, c > 0)
    assert (
        len(graphs) == 1
        and graphs[0].provider_nodes["Elementwise"]
        and "Where" not in graphs[0].provider_nodes
    )


def test_powers_are_rounded_once():
    edges = torch.tensor(
        [*SPECIAL, 1, -1, 2, -2, 3, -3, 0.5, -1.5, 2**24, 2**24 - 1, 1 + 2**-23, 128, -149, -150]
    )
    for x, y, rtol in [
        (edges[10:, None], edges[10:], 0),
        (edges[:, None], edges, 1.2e-7),
        (torch.rand(9999) * 10, torch.randn(9999) * 15, 1.2e-7),
    ]:
        actual, expected = x.to("ort").pow(y.to("ort")).cpu(), x.double().pow(y.double()).float()
        torch.testing.assert_close(actual, expected, rtol=rtol, atol=0, equal_nan=True)
        assert torch.equal(actual.nan_to_num().signbit(), expected.nan_to_num().signbit())


@pytest.mark.parametrize("width", [3, 7, 97, 130, 515])
def test_rows_that_are_no_whole_vectors_spoil_nothing(width):
    def update(x, row, column):
        y = x * row + column
        return y, x.mul_(column).sub_(row), y[1:, 1:] - y[:-1, :-1]

    for _ in range(3):
        assert_matches_cpu(
            update, torch.randn(900, width), torch.randn(width), torch.randn(900, 1), rtol=0, atol=0
        )


@pytest.mark.parametrize("simd", ["baseline", "avx2"])
def test_lesser_instruction_sets(simd):
    arguments = ["-q", os.fspath(Path(__file__)), "-k", "not lesser"]
    done = run_python(
        f"import pytest; raise SystemExit(pytest.main({arguments}))", env={"TORCH_ORT_SIMD": simd}
    )
    assert "25 passed" in done.stdout
