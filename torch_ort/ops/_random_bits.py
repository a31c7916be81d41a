"""Random numbers as a function of a call's key and an element's position, the same on every provider.

Element `i` is output `i` of the SplitMix64 generator seeded with the key (as in csrc/kernels/random.cpp).
"""

import math
from collections.abc import Sequence

import torch

from ..lower import Graph, Int, Number, Value

_GAMMA = 0x9E3779B97F4A7C15
_ROUNDS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB))


def _signed(bits: int) -> int:
    return bits - 2**64


def _shifted(g: Graph, x: Value, places: int) -> Value:
    return g.op("BitShift", x, places, direction="RIGHT")


def _key(g: Graph, stream: int = 0) -> Value:
    return g.scalar(g.random_key() + stream, torch.uint64)


def random_bits(g: Graph, shape: Sequence[Int], stream: int = 0) -> Value:
    """A uint64 for each element. The draws of one call are independent if their `stream` differs."""
    x = g.arange(math.prod(shape)).cast(torch.uint64) * _signed(_GAMMA) + _key(g, stream)
    for places, factor in _ROUNDS:
        x = (x ^ _shifted(g, x, places)) * _signed(factor)
    return (x ^ _shifted(g, x, 31)).reshape(shape)


def top_bits(g: Graph, shape: Sequence[Int], count: int, stream: int = 0) -> Value:
    """Integers below `2 ** count`, as int64."""
    return _shifted(g, random_bits(g, shape, stream), 64 - count).cast(torch.int64)


def uniform(g: Graph, shape: Sequence[Int], dtype: torch.dtype, stream: int = 0) -> Value:
    """Numbers in [0, 1) with all the digits of `dtype`, which is float32 or float64."""
    digits = 53 if dtype == torch.float64 else 24
    twin = top_bits(g, shape, digits, stream).cast(dtype) * 2.0**-digits
    return g.kernel("Uniform", [g.ints(shape), _key(g, stream)], [twin])[0]


def chance(g: Graph, shape: Sequence[Int], probability: Number) -> Value:
    """Booleans that are true with `probability`."""
    threshold = g.scalar(math.trunc(probability * 2.0**53), torch.int64)
    return g.kernel("Chance", [g.ints(shape), _key(g), threshold], [top_bits(g, shape, 53) < threshold])[0]
