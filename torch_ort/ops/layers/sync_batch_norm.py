"""The steps of `nn.SyncBatchNorm`, between which ranks exchange statistics. None has a CPU kernel."""

import torch
from torch import Tensor

from ...lower import composite

aten = torch.ops.aten


def _widened(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def _along_channels(statistic: Tensor, x: Tensor) -> Tensor:
    return statistic.reshape(-1, *[1] * (x.dim() - 2))


def _all_but_channels(x: Tensor) -> list[int]:
    return [0, *range(2, x.dim())]


@composite(aten.batch_norm_stats.default)
def stats(x: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    variance, mean = torch.var_mean(_widened(x), _all_but_channels(x), correction=0)
    return mean, (variance + eps).rsqrt()


@composite(aten.batch_norm_gather_stats_with_counts.default)
def gather_stats(
    x: Tensor,
    means: Tensor,
    invstds: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    momentum: float,
    eps: float,
    counts: Tensor,
) -> tuple[Tensor, Tensor]:
    counts = counts.to(means.dtype)[:, None]
    count = counts.sum()
    mean = (means * counts).sum(0) / count
    variance = ((invstds**-2 - eps + (means - mean) ** 2) * counts).sum(0) / count
    for running, new in ((running_mean, mean), (running_var, variance * count / (count - 1))):
        if running is not None:
            running.copy_(_widened(running) * (1 - momentum) + new * momentum)
    return mean, (variance + eps).rsqrt()


@composite(aten.batch_norm_elemt.default)
def normalize(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, mean: Tensor, invstd: Tensor, eps: float
) -> Tensor:
    scale = invstd if weight is None else invstd * weight
    y = (x - _along_channels(mean, x)) * _along_channels(scale, x)
    return (y if bias is None else y + _along_channels(bias, x)).to(x.dtype)


@composite(aten.batch_norm_backward_reduce.default)
def backward_sums(
    grad: Tensor, x: Tensor, mean: Tensor, invstd: Tensor, weight: Tensor | None, *wanted: bool
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    grad, dims = _widened(grad), _all_but_channels(x)
    total, centred = grad.sum(dims), (grad * (x - _along_channels(mean, x))).sum(dims)
    dtype = mean.dtype if weight is None else weight.dtype
    return total, centred, (centred * invstd).to(dtype), total.to(dtype, copy=True)


@composite(aten.batch_norm_backward_elemt.default)
def backward(
    grad: Tensor,
    x: Tensor,
    mean: Tensor,
    invstd: Tensor,
    weight: Tensor | None,
    total: Tensor,
    centred: Tensor,
    counts: Tensor,
) -> Tensor:
    count = counts.sum()
    slope = _along_channels(centred * invstd**2 / count, x)
    scale = _along_channels(invstd if weight is None else invstd * weight, x)
    projected = grad - _along_channels(total / count, x) - (x - _along_channels(mean, x)) * slope
    return (projected * scale).to(x.dtype)
