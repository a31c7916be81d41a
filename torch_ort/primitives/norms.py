"""Norms over the last dim, and the statistics of each channel of an [outer, channels, inner] tensor."""

import torch

from ..graph import Builder, Number, Primitive, Type, Value, widened
from .elementary import rounded
from .sums import mean, total


class LayerNorm(Primitive):
    """The result, then each row's mean and 1 / sqrt(variance + eps)."""

    x: Value
    weight: Value
    bias: Value
    eps: float

    def results(self) -> list[Type]:
        statistic = (widened(self.x.dtype), self.x.shape[:-1])
        return [(self.x.dtype, self.x.shape), statistic, statistic]

    def expand(self, g: Builder) -> list[Value]:
        center = mean(self.x, [-1], keepdim=True)
        deviation = self.x - center
        rstd = 1 / (mean(deviation * deviation, [-1], keepdim=True) + self.eps).sqrt()
        return [deviation * rstd * self.weight + self.bias, center.squeeze(-1), rstd.squeeze(-1)]


class LayerNormGradients(Primitive):
    """Those of `x`, the weight and the bias."""

    grad: Value
    x: Value
    center: Value
    rstd: Value
    weight: Value

    def results(self) -> list[Type]:
        vector = (self.weight.dtype, self.weight.shape)
        return [(self.x.dtype, self.x.shape), vector, vector]

    def expand(self, g: Builder) -> list[Value]:
        grad, rstd, samples = self.grad, self.rstd.unsqueeze(-1), range(self.x.rank - 1)
        normal, scaled = (self.x - self.center.unsqueeze(-1)) * rstd, grad * self.weight
        along = mean(scaled, [-1], keepdim=True) + normal * mean(scaled * normal, [-1], keepdim=True)
        return [(scaled - along) * rstd, total(grad * normal, samples), total(grad, samples)]


class RmsNorm(Primitive):
    """The result; each row's 1 / sqrt(mean square + eps); and the result before `weight`, if there is one."""

    x: Value
    eps: Number
    weight: Value | None = None
    rounding: torch.dtype = torch.float32
    """The dtype that the normalized rows are rounded to before they meet the weight."""

    def results(self) -> list[Type]:
        rstd = (self.x.dtype, (*self.x.shape[:-1], 1))
        if self.weight is None:
            return [(self.x.dtype, self.x.shape), rstd]
        return [(self.weight.dtype, self.x.shape), rstd, (self.weight.dtype, self.x.shape)]

    def expand(self, g: Builder) -> list[Value]:
        rstd = 1 / (mean(self.x * self.x, [-1], keepdim=True) + self.eps).sqrt()
        if self.weight is None:
            return [self.x * rstd, rstd]
        normal = rounded(self.x * rstd, self.rounding)
        return [self.weight * normal, rstd, normal]


class ChannelMoments(Primitive):
    """Each channel's mean, biased variance, and 1 / sqrt(variance + eps), which outlasts an overflow."""

    x: Value
    eps: float

    def results(self) -> list[Type]:
        return [(widened(self.x.dtype), self.x.shape[1:2])] * 3

    def expand(self, g: Builder) -> list[Value]:
        center = mean(self.x, [0, 2])
        deviation = self.x - center.unsqueeze(1)
        variance = mean(deviation * deviation, [0, 2])
        return [center, variance, 1 / (variance + self.eps).sqrt()]


class ChannelGradientSums(Primitive):
    """Each channel's sums of `grad` and of `grad * (x - center)`."""

    grad: Value
    x: Value
    center: Value

    def results(self) -> list[Type]:
        return [(widened(self.x.dtype), self.x.shape[1:2])] * 2

    def expand(self, g: Builder) -> list[Value]:
        return [total(self.grad, [0, 2]), total(self.grad * (self.x - self.center.unsqueeze(1)), [0, 2])]
