"""Convolutions in one to three dims, plain and transposed.

Three maps serve all of them: `_convolve`, and its gradients by the input and by the weight. A transposed
convolution is the gradient by the input.
"""

from collections.abc import Sequence

import torch

from ...graph.shapes import volume
from ...lower import Graph, Int, Out, Value, lowering, require
from ...primitives.convolution import (
    Convolution,
    ConvolutionInputGradient,
    ConvolutionWeightGradient,
    add_bias,
)
from ...primitives.sums import total
from ...primitives.windows import Window, crop_planes
from ..shared.checks import require_float, require_same_dtype, require_shape
from ..shared.planes import per_dim

aten = torch.ops.aten

_INTEGERS = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)


def _convolve(g: Graph, x: Value, weight: Value, bias: Value | None, window: Window, groups: int) -> Value:
    if x.dtype == torch.float32:
        g.weight(weight, bias)
    return Convolution(x, weight, bias, window, groups, window.padding, g.may_approximate).output


def _input_gradient(grad: Value, weight: Value, sizes: Sequence[Int], window: Window, groups: int) -> Value:
    return ConvolutionInputGradient(grad, weight, sizes, window, groups).output


def _window(weight: Value, stride: list[int], padding: list[int], dilation: list[int]) -> Window:
    dims = weight.rank - 2
    require(dims > 0, "weight should have at least three dimensions")
    require(dims <= 3, f"convolution supports one to three dimensions, but the weight has {dims}")
    window = Window(
        weight.shape[2:],
        per_dim(stride, dims, "stride"),
        per_dim(padding, dims, "padding"),
        per_dim(dilation, dims, "dilation"),
    )
    require(min(window.padding) >= 0, "negative padding is not supported")
    require(min(window.stride) > 0, "non-positive stride is not supported")
    require(min(window.dilation) > 0, "dilation should be greater than zero")
    return window


def _result_shape(
    x: Value, weight: Value, window: Window, transposed: bool, output_padding: list[int], groups: int
) -> list[Int]:
    """Checks that the operands fit."""
    given = (
        f"Given {'transposed=1' if transposed else f'groups={groups}'}, weight of size {list(weight.shape)}"
    )
    require(groups > 0, "non-positive groups is not supported")
    require(
        x.rank == weight.rank,
        f"Expected {weight.rank}-dimensional input for {weight.rank}-dimensional weight "
        f"{list(weight.shape)}, but got {x.rank}-dimensional input of size {list(x.shape)} instead",
    )
    require(weight.shape[0] >= groups, f"{given}, expected weight to be at least {groups} at dimension 0")
    require(
        weight.shape[0] % groups == 0, f"{given}, expected weight to be divisible by {groups} at dimension 0"
    )
    inputs, outputs = weight.shape[1] * groups, weight.shape[0]
    if transposed:
        inputs, outputs = outputs, inputs
    (batch, channels, *sizes), extra = x.shape, per_dim(output_padding, window.dims, "output_padding")
    require(
        channels == inputs,
        f"{given}, expected input{list(x.shape)} to have {inputs} channels, but got {channels} instead",
    )
    require(min(extra) >= 0, "negative output_padding is not supported")
    require(
        volume(window.kernel) != 0, f"kernel size should be greater than zero, but got {list(window.kernel)}"
    )
    if transposed:
        require(
            all(n < max(s, d) for n, s, d in zip(extra, window.stride, window.dilation, strict=True)),
            f"output padding must be smaller than either stride or dilation, but got output_padding={extra}",
        )
        counts = [n - 2 * p + e for n, p, e in zip(window.extents(sizes), window.padding, extra, strict=True)]
        message = f"Given input size: {sizes}. Calculated output size: {counts}. Output size is too small"
    else:
        counts = window.counts(sizes)
        padded = [n + 2 * p for n, p in zip(sizes, window.padding, strict=True)]
        message = (
            f"Calculated padded input size per channel: {padded}. Kernel size: {window.spans}. "
            "Kernel size can't be greater than actual input size"
        )
    require(all(n > 0 for n in counts), message)
    require(
        volume(sizes) != 0 or batch * channels == 0,
        f"Only zero batch or zero channel inputs are supported, but got input shape: {list(x.shape)}",
    )
    return [batch, 0 if channels == 0 else outputs, *counts]


@lowering(aten.convolution, aten._convolution, aten.convolution_overrideable, meta=False)
def convolution(
    g: Graph,
    x: Value,
    weight: Value,
    bias: Value | None,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    transposed: bool,
    output_padding: list[int],
    groups: int,
) -> Out:
    window = _window(weight, stride, padding, dilation)
    shape = _result_shape(x, weight, window, transposed, output_padding, groups)
    for name, operand in ("weight", weight), ("bias", bias):
        if operand is not None:
            first, second = g.dtype_of(x), g.dtype_of(operand)
            require(first == second, f"Input type ({first}) and {name} type ({second}) should be the same")
    if bias is not None:
        require_shape(g, bias, [weight.shape[1] * groups if transposed else weight.shape[0]], "bias")
    require_float(g, *_INTEGERS)
    if volume(shape) == 0:
        y = g.full(shape, 0, x.dtype)
    elif transposed:
        y = add_bias(_input_gradient(x, weight, shape[2:], window, groups), bias)
    else:
        y = _convolve(g, x, weight, bias, window, groups)
    return Out(y, order=g.format_of(x, weight))


@lowering(aten.convolution_backward_overrideable, meta=False)
def gradients(
    g: Graph,
    grad: Value,
    x: Value,
    weight: Value,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    transposed: bool,
    output_padding: list[int],
    groups: int,
    wanted: list[bool],
) -> list[Out | None]:
    window = _window(weight, stride, padding, dilation)
    require_shape(
        g, grad, _result_shape(x, weight, window, transposed, output_padding, groups), "grad_output"
    )
    require_same_dtype(g, x, weight)
    require_same_dtype(g, x, grad)
    require_float(g, *_INTEGERS)

    def by_input() -> Value:
        if transposed:
            # Output padding can make room for windows that the input has no element for.
            return crop_planes(
                _convolve(g, grad, weight, None, window, groups), [0] * window.dims, x.shape[2:]
            )
        return _input_gradient(grad, weight, x.shape[2:], window, groups)

    def by_weight() -> Value:
        small, large = (x, grad) if transposed else (grad, x)
        return ConvolutionWeightGradient(small, large, window, groups).output

    def by_bias() -> Value:
        return total(grad, [0, *range(2, grad.rank)])

    shapes = [x.shape, weight.shape, [weight.shape[1] * groups if transposed else weight.shape[0]]]
    orders = [g.format_of(x, weight), g.format_of(weight), None]
    return [
        Out(g.full(shape, 0, x.dtype) if grad.is_empty else compute(), order=order) if is_wanted else None
        for compute, shape, order, is_wanted in zip(
            (by_input, by_weight, by_bias), shapes, orders, wanted, strict=True
        )
    ]


@lowering(aten.convolution_backward, meta=False)
def convolution_backward(
    g: Graph,
    grad: Value,
    x: Value,
    weight: Value,
    bias_sizes: list[Int] | None,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    transposed: bool,
    output_padding: list[int],
    groups: int,
    wanted: list[bool],
) -> list[Out | None]:
    return gradients(
        g, grad, x, weight, stride, padding, dilation, transposed, output_padding, groups, wanted
    )
