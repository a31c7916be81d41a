"""Norms over the last dim and over groups of channels, and the statistics of each channel."""

import torch

from ..graph import Builder, Int, Number, Primitive, Type, Value, widened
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


def _grouped(x: Value, groups: Int) -> Value:
    """[samples, outer, channels, inner] with its channels split into groups."""
    samples, outer, channels, inner = x.shape
    return x.reshape([samples, outer, groups, channels // groups, inner])


class GroupNorm(Primitive):
    """The result, then each group's mean, biased variance and 1 / sqrt(variance + eps)."""

    x: Value
    """As [samples, outer, channels, inner], which suits channels that come first or last."""
    weight: Value
    bias: Value
    groups: Int
    eps: float

    def results(self) -> list[Type]:
        return [(self.x.dtype, self.x.shape), *[(widened(self.x.dtype), (self.x.shape[0], self.groups))] * 3]

    def expand(self, g: Builder) -> list[Value]:
        x = _grouped(self.x, self.groups)
        weight, bias = (v.reshape([*x.shape[2:4], 1]) for v in (self.weight, self.bias))
        center = mean(x, [1, 3, 4], keepdim=True)
        deviation = x - center
        variance = mean(deviation * deviation, [1, 3, 4], keepdim=True)
        rstd = 1 / (variance + self.eps).sqrt()
        y = deviation * (rstd * weight) + bias
        return [y.reshape(self.x.shape), *[v.squeeze(1, 3, 4) for v in (center, variance, rstd)]]


class GroupNormGradients(Primitive):
    """That of `x`, then each sample's part of those of the weight and the bias."""

    grad: Value
    x: Value
    center: Value
    rstd: Value
    weight: Value

    def results(self) -> list[Type]:
        part = (self.weight.dtype, (self.x.shape[0], self.x.shape[2]))
        return [(self.x.dtype, self.x.shape), part, part]

    def expand(self, g: Builder) -> list[Value]:
        grad, x = (_grouped(v, self.center.shape[1]) for v in (self.grad, self.x))
        center, rstd = (v.unsqueeze(1, 3, 4) for v in (self.center, self.rstd))
        weight, deviation = self.weight.reshape([*x.shape[2:4], 1]), x - center
        plain, product = (total(v, [1, 4], keepdim=True) for v in (grad, grad * deviation))
        pixels = x.shape[1] * x.shape[4]
        offset, slope = (mean(v * weight, [3], keepdim=True) / pixels for v in (plain, product))
        grad_x = (grad * weight - offset - deviation * (slope * rstd * rstd)) * rstd
        results = zip((grad_x, product * rstd, plain), self.results(), strict=True)
        return [value.reshape(shape) for value, (_, shape) in results]


class ChannelMoments(Primitive):
    """Each channel's mean, biased variance, and 1 / sqrt(variance + eps), which outlasts an overflow."""

    x: Value
    """As [outer, channels, inner]."""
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
