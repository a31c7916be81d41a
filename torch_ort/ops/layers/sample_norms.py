"""Norms that need no batch, and their gradients: layer norm, group norm and weight norm."""

from collections.abc import Sequence

import torch

from ...graph.shapes import inverse, volume
from ...lower import Graph, Int, Out, Shape, Value, lowering, require, same
from ...primitives.norms import GroupNorm, GroupNormGradients, LayerNorm, LayerNormGradients
from ...primitives.sums import total
from ..shared.checks import parameter_dtype, require_float, require_same_dtype
from ..shared.masks import wanted

aten = torch.ops.aten


def _vector(g: Graph, parameter: Value | None, size: Int, default: int, dtype: torch.dtype) -> Value:
    return g.full([size], default, dtype) if parameter is None else parameter.reshape([size])


def _require_shape(name: str, x: Value, shape: Sequence[Int]) -> None:
    require(same(x.shape, shape), f"expected {name} of size {list(shape)}, but got {list(x.shape)}")


def _layer_rows(x: Value, normalized_shape: Shape, **parameters: Value | None) -> Value:
    """`x` with the dims to normalize merged into one."""
    shape, given = list(normalized_shape), f"normalized_shape = {list(normalized_shape)}"
    require(len(shape) >= 1, f"Expected normalized_shape to be at least 1-dimensional, but got {given}")
    for name, p in parameters.items():
        if p is not None:
            message = f"Expected {name} to be of same shape as normalized_shape, but got {name} of shape"
            require(same(p.shape, shape), f"{message} {list(p.shape)} and {given}")
    require(
        same(x.shape[-len(shape) :], shape),
        f"Given normalized_shape={shape}, expected input with shape [*, {str(shape)[1:]}, "
        f"but got input of size{list(x.shape)}",
    )
    return x.flatten(-len(shape))


@lowering(aten.native_layer_norm, meta=False)
def layer_norm(
    g: Graph, x: Value, normalized_shape: Shape, weight: Value | None, bias: Value | None, eps: float
) -> list[Out]:
    rows = _layer_rows(x, normalized_shape, weight=weight, bias=bias)
    dtype = parameter_dtype(g, x, weight, bias)
    outer, n = rows.shape[:-1], rows.shape[-1]
    weight, bias = _vector(g, weight, n, 1, x.dtype), _vector(g, bias, n, 0, x.dtype)
    y, center, rstd = LayerNorm(rows, weight, bias, eps).outputs
    statistics = g.full(outer, 0, x.dtype) if rows.is_empty else center, rstd
    kept = (*outer, *[1] * len(normalized_shape))
    return [Out(y.reshape(x.shape)), *[Out(statistic.reshape(kept), dtype) for statistic in statistics]]


@lowering(aten.native_layer_norm_backward, meta=False)
def layer_norm_backward(
    g: Graph,
    grad: Value,
    x: Value,
    normalized_shape: Shape,
    center: Value,
    rstd: Value,
    weight: Value | None,
    bias: Value | None,
    mask: list[bool],
) -> list[Value | Out | None]:
    rows = _layer_rows(x, normalized_shape, weight=weight, bias=bias)
    dtype = parameter_dtype(g, x, center, rstd, weight, bias)
    require_same_dtype(g, x, grad)
    _require_shape("a gradient", grad, x.shape)
    outer, n = rows.shape[:-1], rows.shape[-1]
    count = volume(outer)
    require(
        (center.numel == count) & (rstd.numel == count), f"expected a mean and an rstd of {count} elements"
    )
    grad, weight = grad.reshape(rows.shape), _vector(g, weight, n, 1, x.dtype)
    grad_x, *others = LayerNormGradients(
        grad, rows, center.reshape(outer), rstd.reshape(outer), weight
    ).outputs
    shape = x.shape[len(outer) :]
    return wanted(mask, grad_x.reshape(x.shape), *[Out(other.reshape(shape), dtype) for other in others])


def _check_groups(
    x: Value, samples: Int, channels: Int, pixels: Int, groups: Int, *vectors: Value | None
) -> None:
    require(groups > 0, f"Expected num groups to be greater than 0, got {groups}")
    require(
        channels % groups == 0,
        "Expected number of channels in input to be divisible by num_groups, "
        f"but got input of shape {list(x.shape)} and num_groups={groups}",
    )
    require(
        x.rank >= 2 and same((*x.shape[:2], volume(x.shape[2:])), (samples, channels, pixels)),
        f"N={samples}, C={channels} and HxW={pixels} do not describe an input of shape {list(x.shape)}",
    )
    for vector in vectors:
        if vector is not None:
            _require_shape("weight and bias", vector, [channels])


def _in_blocks(x: Value, order: Sequence[int]) -> Value:
    """`x`, whose dims lie in `order`, as [samples, outer, channels, inner]."""
    stored, dim = x.permute(order), order.index(1)
    return stored.reshape(
        [x.shape[0], volume(stored.shape[1:dim]), x.shape[1], volume(stored.shape[dim + 1 :])]
    )


def _from_blocks(blocks: Value, x: Value, order: Sequence[int]) -> Out:
    return Out(blocks.reshape([x.shape[d] for d in order]).permute(inverse(order)), order=order)


@lowering(aten.native_group_norm, meta=False)
def group_norm(
    g: Graph,
    x: Value,
    weight: Value | None,
    bias: Value | None,
    samples: Int,
    channels: Int,
    pixels: Int,
    groups: Int,
    eps: float,
) -> list[Out]:
    _check_groups(x, samples, channels, pixels, groups, weight, bias)
    dtype = parameter_dtype(g, x, weight, bias)
    order = g.format_of(x) or list(range(x.rank))
    weight, bias = _vector(g, weight, channels, 1, x.dtype), _vector(g, bias, channels, 0, x.dtype)
    y, center, _, rstd = GroupNorm(_in_blocks(x, order), weight, bias, groups, eps).outputs
    if x.is_empty:
        center = g.full(center.shape, 0, x.dtype)
    return [_from_blocks(y, x, order), Out(center, dtype), Out(rstd, dtype)]


@lowering(aten.native_group_norm_backward, meta=False)
def group_norm_backward(
    g: Graph,
    grad: Value,
    x: Value,
    center: Value,
    rstd: Value,
    weight: Value | None,
    samples: Int,
    channels: Int,
    pixels: Int,
    groups: Int,
    mask: list[bool],
) -> list[Value | Out | None]:
    _check_groups(x, samples, channels, pixels, groups, weight)
    dtype = parameter_dtype(g, x, center, rstd, weight)
    require_same_dtype(g, x, grad)
    _require_shape("a gradient", grad, x.shape)
    for statistic in (center, rstd):
        require(
            statistic.numel == samples * groups, f"expected a mean and an rstd of size {[samples, groups]}"
        )
    if x.is_empty:
        zeros = Out(g.full([channels], 0, x.dtype), dtype)
        return wanted(mask, g.full(x.shape, 0, x.dtype), zeros, zeros)

    order = g.format_of(x) or list(range(x.rank))
    center, rstd = center.reshape([samples, groups]), rstd.reshape([samples, groups])
    grad_x, *parts = GroupNormGradients(
        _in_blocks(grad, order), _in_blocks(x, order), center, rstd, _vector(g, weight, channels, 1, x.dtype)
    ).outputs
    return wanted(mask, _from_blocks(grad_x, x, order), *[Out(total(part, [0]), dtype) for part in parts])


def _weight_norm_dims(g: Graph, v: Value, gain: Value, dim: int) -> tuple[list[int], list[Int]]:
    """The dims that a norm is taken over, and the shape in which it broadcasts against `v`."""
    require_float(g)
    require_same_dtype(g, v, gain)
    require(v.rank > 0 and dim in (0, v.rank - 1), "fused kernels can only be applied for first or last dim")
    require(gain.numel == v.shape[dim], f"expected g to have {v.shape[dim]} elements, but got {gain.numel}")
    return [d for d in range(v.rank) if d != dim], [n if d == dim else 1 for d, n in enumerate(v.shape)]


@lowering(aten._weight_norm_interface, meta=False)
def weight_norm(g: Graph, v: Value, gain: Value, dim: int) -> tuple[Value, Out]:
    dims, shape = _weight_norm_dims(g, v, gain, dim)
    norm = total(v * v, dims, keepdim=True).sqrt()
    return v * (gain.reshape(shape) / norm), Out(norm.reshape(gain.shape), norm.dtype)


@lowering(aten._weight_norm_interface_backward, meta=False)
def weight_norm_backward(g: Graph, grad: Value, v: Value, gain: Value, norm: Value, dim: int) -> list[Value]:
    dims, shape = _weight_norm_dims(g, v, gain, dim)
    require_same_dtype(g, v, grad)
    _require_shape("a gradient", grad, v.shape)
    _require_shape("norms", norm, gain.shape)
    norm = norm.cast(v.dtype).reshape(shape)
    grad_gain = total(grad * v, dims, keepdim=True) / norm
    return [(grad - v * (grad_gain / norm)) * (gain.reshape(shape) / norm), grad_gain.reshape(gain.shape)]
