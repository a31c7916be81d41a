"""The statistics that norms take over each channel of an [outer, channels, inner] tensor."""

import torch

from ..lower import Graph, Value, require
from ._nn import require_operands, type_name
from ._operands import require_float
from ._sums import mean, total


def moments(g: Graph, x: Value, eps: float = 0) -> list[Value]:
    """Each channel's mean, biased variance, and 1 / sqrt(variance + eps), which outlasts an overflow."""
    center = mean(x, [0, 2])
    deviation = x - center.unsqueeze(1)
    variance = mean(deviation * deviation, [0, 2])
    twins = [center, variance, 1 / (variance + eps).sqrt()]
    return twins if x.is_empty else g.kernel("ChannelMoments", [x], twins, epsilon=float(eps))


def gradient_sums(g: Graph, grad: Value, x: Value, center: Value) -> list[Value]:
    """Each channel's sums of `grad` and of `grad * (x - center)`."""
    twins = [total(grad, [0, 2]), total(grad * (x - center.unsqueeze(1)), [0, 2])]
    return twins if x.is_empty else g.kernel("ChannelGradientSums", [grad, x, center], twins)


def parameter_dtype(g: Graph, x: Value, *parameters: Value | None) -> torch.dtype:
    """The dtype of a norm's parameters and statistics: that of `x`, or float32 if `x` has 16 bits."""
    require_float(g)
    own = g.dtype_of(x)
    dtype = next((g.dtype_of(p) for p in parameters if p is not None), own)
    require(
        dtype in (own, x.dtype),
        f"mixed dtype: expect parameter to have scalar type of {type_name(x.dtype)}, not {type_name(dtype)}",
    )
    require_operands(g, dtype, *parameters)
    return dtype
