"""Batch norm, on which PyTorch also builds instance norm, and its gradients."""

import torch

from ...graph.shapes import inverse, volume
from ...lower import Graph, Number, Out, Value, lowering, require, same
from ...primitives.norms import ChannelGradientSums, ChannelMoments
from ..shared.checks import parameter_dtype, require_same_dtype
from ..shared.masks import wanted

aten = torch.ops.aten


class _Layout:
    """Lets batch norm compute in the order in which its input lies in memory."""

    def __init__(self, g: Graph, x: Value) -> None:
        self.order = g.format_of(x) or list(range(x.rank))
        self._dim = self.order.index(1)

    def arrange(self, x: Value) -> Value:
        return x.permute(self.order)

    def blocks(self, arranged: Value) -> Value:
        """As [outer, channels, inner]."""
        shape, dim = arranged.shape, self._dim
        return arranged.reshape([volume(shape[:dim]), shape[dim], volume(shape[dim + 1 :])])

    def spread(self, per_channel: Value) -> Value:
        return per_channel.reshape([per_channel.numel] + [1] * (len(self.order) - self._dim - 1))

    def restore(self, arranged: Value) -> Out:
        return Out(arranged.permute(inverse(self.order)), order=self.order)


def _vectors(x: Value, **given: Value | None) -> list[Value | None]:
    """Checks that each of `given` has a value for each channel, and flattens it."""
    require(x.rank >= 2, f"batch_norm: expected an input with at least 2 dims, but got {x.rank}", IndexError)
    channels = x.shape[1]
    for name, vector in given.items():
        if vector is not None:
            require(vector.numel == channels, f"{name} should contain {channels} elements not {vector.numel}")
    return [None if vector is None else vector.reshape([channels]) for vector in given.values()]


def _update(g: Graph, running: Value | None, new: Value, momentum: Number) -> None:
    if running is not None:
        g.write(running, new.reshape(running.shape) * momentum + running * (1 - momentum))


def _track(
    g: Graph,
    x: Value,
    running_mean: Value | None,
    running_var: Value | None,
    momentum: Number,
    eps: float = 0,
) -> tuple[Value, Value, Value]:
    """The moments of this batch, which also go into the running ones."""
    require(
        not x.is_empty, f"input tensor must have at least one element, but got input_sizes = {list(x.shape)}"
    )
    layout = _Layout(g, x)
    mean, variance, invstd = ChannelMoments(layout.blocks(layout.arrange(x)), eps).outputs
    count = x.numel // x.shape[1]
    _update(g, running_mean, mean, momentum)
    _update(g, running_var, variance * (count / (count - 1)), momentum)
    return mean, variance, invstd


def _normalize(
    g: Graph, x: Value, mean: Value, invstd: Value, weight: Value | None, bias: Value | None
) -> Out:
    layout = _Layout(g, x)
    y = (layout.arrange(x) - layout.spread(mean)) * layout.spread(
        invstd if weight is None else invstd * weight
    )
    return layout.restore(y if bias is None else y + layout.spread(bias))


def _evaluate(
    g: Graph, x: Value, weight: Value | None, bias: Value | None, mean: Value, variance: Value, eps: float
) -> Out:
    # The node's epsilon is a float32, and ORT's kernel would take a matrix one element at a time.
    if x.dtype == torch.float64 or x.rank == 2 or x.is_empty:
        return _normalize(g, x, mean, 1 / (variance + eps).sqrt(), weight, bias)
    weight = g.full(mean.shape, 1, x.dtype) if weight is None else weight
    bias = g.full(mean.shape, 0, x.dtype) if bias is None else bias
    # As constants, they are folded into the convolution before.
    g.weight(weight, bias, mean, variance)
    y = g.op("BatchNormalization", x, weight, bias, mean, variance, shape=x.shape, epsilon=float(eps))
    return Out(y, order=g.format_of(x))


@lowering(aten.native_batch_norm, aten._native_batch_norm_legit, meta=False)
def batch_norm(
    g: Graph,
    x: Value,
    weight: Value | None,
    bias: Value | None,
    running_mean: Value | None,
    running_var: Value | None,
    training: bool,
    momentum: Number,
    eps: float,
) -> list[Out]:
    dtype = parameter_dtype(g, x, weight, bias, running_mean, running_var)
    weight, bias, mean, variance = _vectors(
        x, weight=weight, bias=bias, running_mean=running_mean, running_var=running_var
    )
    message = "running_mean and running_var must either both be None or neither be None"
    require((mean is None) == (variance is None), message, ValueError)
    if not training:
        if mean is None or variance is None:
            raise RuntimeError("running_mean must be defined in evaluation mode")
        nothing = Out(g.numbers([], dtype, [0]), dtype)
        return [_evaluate(g, x, weight, bias, mean, variance, eps), nothing, nothing]
    mean, variance, invstd = _track(g, x, running_mean, running_var, momentum, eps)
    if eps == 0:
        invstd = g.where(variance.eq(0), 0, invstd)
    return [_normalize(g, x, mean, invstd, weight, bias), Out(mean, dtype), Out(invstd, dtype)]


@lowering(aten._native_batch_norm_legit.no_stats, meta=False)
def batch_norm_without_stats(
    g: Graph, x: Value, weight: Value | None, bias: Value | None, training: bool, momentum: Number, eps: float
) -> list[Out]:
    return batch_norm(g, x, weight, bias, None, None, training, momentum, eps)


@lowering(aten._batch_norm_with_update, aten._batch_norm_no_update, meta=False)
def batch_norm_with_reserve(
    g: Graph,
    x: Value,
    weight: Value | None,
    bias: Value | None,
    running_mean: Value | None,
    running_var: Value | None,
    momentum: Number,
    eps: float,
) -> list[Out]:
    training, reserve = "with_update" in g.op_name, Out(g.numbers([], torch.uint8, [0]))
    return [*batch_norm(g, x, weight, bias, running_mean, running_var, training, momentum, eps), reserve]


@lowering(aten.batch_norm_update_stats, meta=False)
def batch_norm_update_stats(
    g: Graph, x: Value, running_mean: Value | None, running_var: Value | None, momentum: Number
) -> list[Out]:
    dtype = parameter_dtype(g, x, running_mean, running_var)
    _vectors(x, running_mean=running_mean, running_var=running_var)
    return [Out(statistic, dtype) for statistic in _track(g, x, running_mean, running_var, momentum)[:2]]


@lowering(aten.native_batch_norm_backward, aten.batch_norm_backward, meta=False)
def batch_norm_backward(
    g: Graph,
    grad: Value,
    x: Value,
    weight: Value | None,
    running_mean: Value | None,
    running_var: Value | None,
    saved_mean: Value | None,
    saved_invstd: Value | None,
    training: bool,
    eps: float,
    mask: list[bool],
) -> list[Value | Out | None]:
    mean, spread = (saved_mean, saved_invstd) if training else (running_mean, running_var)
    dtype = parameter_dtype(g, x, weight, mean, spread)
    require_same_dtype(g, x, grad)
    require(
        same(grad.shape, x.shape), f"expected a gradient of size {list(x.shape)}, but got {list(grad.shape)}"
    )
    weight, mean, spread = _vectors(x, weight=weight, mean=mean, variance=spread)
    if mean is None or spread is None:
        raise RuntimeError(f"batch_norm_backward needs the {'saved' if training else 'running'} statistics")
    invstd = spread if training else 1 / (spread + eps).sqrt()

    layout, channels = _Layout(g, x), x.shape[1]
    grad, x = layout.arrange(grad), layout.arrange(x)
    grad_bias, product = ChannelGradientSums(layout.blocks(grad), layout.blocks(x), mean).outputs
    if training:
        count = x.numel // channels
        slope = product * invstd * invstd / count
        grad = grad - layout.spread(grad_bias / count) - (x - layout.spread(mean)) * layout.spread(slope)
    grad_x = grad * layout.spread(invstd if weight is None else invstd * weight)
    return wanted(mask, layout.restore(grad_x), Out(product * invstd, dtype), Out(grad_bias, dtype))
