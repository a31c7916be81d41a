"""The random numbers of the op that is being lowered."""

import math
from collections.abc import Sequence

import torch

from ...lower import Graph, Int, Number, Value
from ...primitives.random import Chance, Uniform


def key(g: Graph, stream: int = 0) -> Value:
    """The draws of one call are independent if their `stream` differs."""
    return g.scalar(g.random_key() + stream, torch.uint64)


def uniform(g: Graph, shape: Sequence[Int], dtype: torch.dtype, stream: int = 0) -> Value:
    return Uniform(key(g, stream), shape, dtype).output


def chance(g: Graph, shape: Sequence[Int], probability: Number) -> Value:
    """Booleans that are true with `probability`."""
    return Chance(key(g), shape, g.scalar(math.trunc(probability * 2.0**53), torch.int64)).output
