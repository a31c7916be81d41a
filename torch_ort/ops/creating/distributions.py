"""Draws from distributions."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from ...lower import Graph, Int, Number, Out, Value, broadcast, composite, lowering, require
from ...primitives.random import random_bits
from ..shared.checks import require_dtype, require_fits
from ..shared.draws import chance, key, uniform

aten = torch.ops.aten


def _digits(dtype: torch.dtype) -> int:
    return 1 - round(math.log2(torch.finfo(dtype).eps))


def _open_uniform(g: Graph, shape: Sequence[Int], dtype: torch.dtype) -> Value:
    """Numbers strictly between 0 and 1, whose logarithm is finite and not zero."""
    return g.op("Max", uniform(g, shape, dtype), 2.0 ** -(_digits(dtype) + 1))


def _standard_normal(g: Graph, shape: Sequence[Int], dtype: torch.dtype) -> Value:
    """The Box-Muller transform."""
    radius = (_open_uniform(g, shape, dtype).log() * -2).sqrt()
    return radius * g.op("Sin", uniform(g, shape, dtype, stream=1) * math.tau)


@lowering(aten.uniform_, meta=False)
def uniform_(g: Graph, x: Value, low: Number, high: Number) -> None:
    require_dtype(g, x.is_float)
    largest = torch.finfo(g.dtype).max
    for name, bound in (("from", low), ("to", high)):
        require(abs(bound) <= largest, f"{name} is out of bounds for {g.dtype}")
    require(low <= high, f"uniform_ expects to return a [from, to) range, but found from={low} > to={high}")
    require(
        high - low <= largest, f"uniform_ expects to-from <= {largest}, but found to={high} and from={low}"
    )
    u = uniform(g, x.shape, x.dtype)
    if g.dtype != x.dtype:
        u = g.op("Floor", u * 2.0 ** _digits(g.dtype)) * 2.0 ** -_digits(g.dtype)
    drawn = (u * (high - low) + low).cast(g.dtype).cast(x.dtype)
    # Rounding can reach the upper bound, which the range leaves out.
    g.write(x, g.where(drawn < g.scalar(high, g.dtype).cast(x.dtype), drawn, low))


def _check_deviation(std: Number) -> None:
    require(std >= 0, f"normal expects std >= 0.0, but found std {std}")


@lowering(aten.normal_, meta=False)
def normal_(g: Graph, x: Value, mean: Number, std: Number) -> None:
    _check_deviation(std)
    require_dtype(g, x.is_float)
    g.write(x, _standard_normal(g, x.shape, x.dtype) * std + mean)


@lowering(aten.normal.Tensor_float, meta=False)
def normal_around(g: Graph, mean: Value, std: Number) -> Value:
    _check_deviation(std)
    require_dtype(g, mean.is_float)
    return _standard_normal(g, mean.shape, mean.dtype) * std + mean


@lowering(aten.normal.float_Tensor, aten.normal.Tensor_Tensor, meta=False, promote="common")
def normal(g: Graph, mean: Value, std: Value) -> Out:
    require_dtype(g, std.is_float)
    shape = broadcast(mean.shape, std.shape)
    if math.prod(shape) != 0:
        g.check(std >= 0, "normal expects all elements of std >= 0.0")
    dtype = g.dtype_of(mean) if mean in g.views else g.dtype
    return Out(_standard_normal(g, shape, std.dtype) * std + mean, dtype)


@lowering(aten.log_normal_, meta=False)
def log_normal_(g: Graph, x: Value, mean: Number, std: Number) -> None:
    require(std > 0, f"log_normal_ expects std > 0.0, but found std={std}")
    require_dtype(g, x.is_float)
    g.write(x, (_standard_normal(g, x.shape, x.dtype) * std + mean).exp())


@lowering(aten.exponential_, meta=False)
def exponential_(g: Graph, x: Value, rate: Number) -> None:
    require(rate > 0, f"exponential_ expects lambda > 0.0, but found lambda={rate}")
    require(x.is_float, f"Exponential distribution is a continuous probability distribution; got {x.dtype}")
    g.write(x, _open_uniform(g, x.shape, x.dtype).log() * (-1 / rate))


@lowering(aten.cauchy_, meta=False)
def cauchy_(g: Graph, x: Value, median: Number, sigma: Number) -> None:
    require(sigma > 0, f"cauchy_ expects sigma > 0.0, but found sigma={sigma}")
    require(x.is_float, f"Cauchy distribution is a continuous probability distribution; got {x.dtype}")
    # ORT has no Tan in float64, and in float32 the angle could round past the pole.
    angle = _open_uniform(g, x.shape, torch.float64) * math.pi
    g.write(x, g.op("Sin", angle - math.pi / 2) / g.op("Sin", angle) * sigma + median)


@lowering(aten.geometric_, meta=False)
def geometric_(g: Graph, x: Value, p: Number) -> None:
    require((p > 0) & (p < 1), f"geometric_ expects p to be in (0, 1), but got p={p}")
    # The series keeps the digits of a small p, which 1 - p would lose.
    log_failure = (
        g.scalar(-p - p * p / 2, torch.float64) if p < 1e-6 else g.scalar(1 - p, torch.float64).log()
    )
    g.write(x, g.op("Ceil", _open_uniform(g, x.shape, torch.float64).log() / log_failure))


@lowering(aten.bernoulli_.float, meta=False)
def bernoulli_(g: Graph, x: Value, p: Number) -> None:
    require((p >= 0) & (p <= 1), f"bernoulli_ expects p to be in [0, 1], but got p={p}")
    g.write(x, chance(g, x.shape, p))


def _trials(g: Graph, p: Value, shape: Sequence[Int]) -> Value:
    require_dtype(g, p.is_float)
    if math.prod(shape) != 0:
        g.check((p >= 0) & (p <= 1), "Expected p_in >= 0 && p_in <= 1 to be true, but got false.")
    return uniform(g, shape, p.dtype) < p


@lowering(aten.bernoulli_.Tensor, meta=False, host=["p"])
def bernoulli_from_tensor_(g: Graph, x: Value, p: Value) -> None:
    require(broadcast(x.shape, p.shape) == x.shape, f"p of shape {p.shape} does not broadcast to {x.shape}")
    g.write(x, _trials(g, p, x.shape))


@lowering(aten.bernoulli.default, meta=False)
def bernoulli(g: Graph, p: Value) -> Out:
    return Out(_trials(g, p, p.shape), g.dtype)


@composite(aten.bernoulli.out)
def bernoulli_out(p: torch.Tensor, *, out: torch.Tensor, **options: Any) -> torch.Tensor:
    return out.resize_(p.shape).bernoulli_(p, **options)


def _exact_integers(dtype: torch.dtype) -> tuple[int, int]:
    """The least and greatest integer between which `dtype` holds them all."""
    if dtype.is_floating_point:
        return -(2 ** _digits(dtype)), 2 ** _digits(dtype)
    return (0, 1) if dtype == torch.bool else (torch.iinfo(dtype).min, min(torch.iinfo(dtype).max, 2**63 - 1))


def _rounded_inward(bound: int, dtype: torch.dtype, up: bool) -> int:
    """The nearest integer that the floating-point `dtype` holds, so that no draw rounds out of its range."""
    spacing = 2 ** max(abs(bound).bit_length() - _digits(dtype), 0)
    return -(-bound // spacing) * spacing if up else bound // spacing * spacing


def _integers(g: Graph, x: Value, first: Int, last: Int) -> None:
    least, greatest = _exact_integers(g.dtype)
    if not (least <= first) & (last <= greatest):
        largest = min(torch.finfo(g.dtype).max, 2**63 - 1) if x.is_float else greatest
        require((-largest - 1 if x.is_float else least) <= int(first), f"from is out of bounds for {g.dtype}")
        require(int(last) <= largest, f"to - 1 is out of bounds for {g.dtype}")
        first, last = _rounded_inward(int(first), g.dtype, True), _rounded_inward(int(last), g.dtype, False)
        require(first <= last, f"random_ expects 'from' casted to {g.dtype} to be less than 'to'")
    bits = random_bits(key(g), x.shape)
    if not (first == -(2**63)) & (last == 2**63 - 1):
        # The width of the range may need all 64 bits, so the graph computes it.
        start, stop = g.scalar(first, torch.uint64), g.scalar(last, torch.uint64)
        bits = g.op("Mod", bits, stop - start + 1) + start
    g.write(x, bits.cast(torch.int64))


@lowering(getattr(aten.random_, "from"), meta=False)
def random_between_(g: Graph, x: Value, low: Int, high: Int | None) -> None:
    if high is not None:
        require(low < high, f"random_ expects 'from' to be less than 'to', but got from={low} >= to={high}")
    last = _exact_integers(g.dtype)[1] if high is None else high - 1
    require(low <= last, f"random_ expects 'from' to be at most {last}, but got from={low}")
    _integers(g, x, low, last)


@lowering(aten.random_.default, aten.random_.to, meta=False)
def random_(g: Graph, x: Value, high: Int | None) -> None:
    random_between_(g, x, 0, high)


@lowering(aten.rrelu_with_noise, meta=False)
def rrelu_with_noise(g: Graph, x: Value, noise: Value, lower: Number, upper: Number, training: bool) -> Out:
    require_dtype(g, x.is_float)
    require(
        noise.shape == x.shape,
        f"noise tensor shape must match self tensor shape {x.shape}, got {noise.shape}",
    )
    require_fits(lower, x.dtype)
    require_fits(upper, x.dtype)
    if not training:
        return Out(g.where(x > 0, x, x * ((lower + upper) / 2)), order=g.order_of(x))
    slopes = g.where(x <= 0, uniform(g, x.shape, x.dtype) * (upper - lower) + lower, 1)
    g.write(noise, slopes)
    return Out(x * slopes)


@composite(aten.rrelu_with_noise_)
def rrelu_with_noise_(x: torch.Tensor, *arguments: Any, **options: Any) -> torch.Tensor:
    return x.copy_(aten.rrelu_with_noise(x, *arguments, **options))


@composite(aten.rrelu_with_noise.out)
def rrelu_with_noise_out(*arguments: Any, out: torch.Tensor) -> torch.Tensor:
    result = aten.rrelu_with_noise(*arguments)
    return out.resize_(result.shape).copy_(result)
