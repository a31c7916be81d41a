"""Random numbers as a function of a call's key and an element's position, the same on every provider.

Element `i` is output `i` of the SplitMix64 generator seeded with the key (as in csrc/kernels/random.cpp).
"""

import itertools
from collections.abc import Sequence

import torch

from ..graph import Builder, Int, Primitive, Type, Value
from ..graph.shapes import volume

_GAMMA = 0x9E3779B97F4A7C15
_ROUNDS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB))


def _signed(bits: int) -> int:
    return bits - 2**64


def _shifted(x: Value, places: int) -> Value:
    return x.g.op("BitShift", x, places, direction="RIGHT")


def random_bits(key: Value, shape: Sequence[Int]) -> Value:
    """A uint64 for each element."""
    x = key.g.arange(volume(shape)).cast(torch.uint64) * _signed(_GAMMA) + key
    for places, factor in _ROUNDS:
        x = (x ^ _shifted(x, places)) * _signed(factor)
    return (x ^ _shifted(x, 31)).reshape(shape)


def top_bits(key: Value, shape: Sequence[Int], count: int) -> Value:
    """Integers below `2 ** count`, as int64."""
    return _shifted(random_bits(key, shape), 64 - count).cast(torch.int64)


class Uniform(Primitive):
    """Numbers in [0, 1) with all the digits of `dtype`, which is float32 or float64."""

    key: Value
    shape: Sequence[Int]
    dtype: torch.dtype

    def results(self) -> list[Type]:
        return [(self.dtype, self.shape)]

    def expand(self, g: Builder) -> Value:
        digits = 53 if self.dtype == torch.float64 else 24
        return top_bits(self.key, self.shape, digits).cast(self.dtype) * 2.0**-digits


class Chance(Primitive):
    """Booleans that are true with a probability of `threshold` in 2 ** 53."""

    key: Value
    shape: Sequence[Int]
    threshold: Value

    def results(self) -> list[Type]:
        return [(torch.bool, self.shape)]

    def expand(self, g: Builder) -> Value:
        return top_bits(self.key, self.shape, 53) < self.threshold

    def in_pieces(self, count: int) -> Value:
        """The same, from `count` pieces in turn: a mask's temporaries are 24 times its size."""
        g, total = self.key.g, volume(self.shape)
        length = (total + (count - 1)) // count
        stride = g.scalar(length, torch.uint64) * _signed(_GAMMA)
        keys = itertools.accumulate([stride] * (count - 1), initial=self.key)
        pieces = [Chance(key, [length], self.threshold).expand(g) for key in keys]
        return g.concat(pieces, 0).narrow(0, 0, total).reshape(self.shape)
