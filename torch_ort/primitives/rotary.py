"""Rotary position embedding."""

import torch

from ..graph import Builder, Primitive, Type, Value
from .elementary import rounded


class RotaryEmbedding(Primitive):
    """`x * cos + cat([-second, first], -1) * sin`, given the two halves of the last dim of `x`.

    `cos` and `sin` have the rank and the last dim of `x`, and broadcast to it.
    """

    x: Value
    cos: Value
    sin: Value
    rounding: torch.dtype
    """The dtype that each product is rounded to."""

    def results(self) -> list[Type]:
        return [(self.x.dtype, self.x.shape)]

    def expand(self, g: Builder) -> Value:
        half = self.x.shape[-1] // 2
        turned = g.concat([-self.x.narrow(-1, half, half), self.x.narrow(-1, 0, half)], -1)
        return rounded(self.x * self.cos, self.rounding) + rounded(turned * self.sin, self.rounding)
