"""Convolutions in one to three dims, plain and transposed.

Three maps serve all of them: `_convolve`, and its gradients by the input and by the weight. A transposed
convolution is the gradient by the input.
"""

from collections.abc import Sequence

import torch

from ..compiler.depthwise import is_depthwise
from ..lower import Graph, Int, Out, Value, lowering, require
from ._sums import total
from ._windows import (
    Window,
    crop_planes,
    flat_positions,
    pad_planes,
    per_dim,
    require_dtype,
    require_same_dtype,
    require_shape,
    volume,
)

aten = torch.ops.aten

_INTEGERS = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)


def _by_group(x: Value, dim: int, groups: int) -> Value:
    """Splits the channels at `dim` into (groups, channels), and flattens what follows them."""
    return x.reshape([*x.shape[:dim], groups, x.shape[dim] // groups, volume(x.shape[dim + 1 :])])


def _add_bias(y: Value, bias: Value | None) -> Value:
    return y if bias is None else y + bias.reshape([y.shape[1]] + [1] * (y.rank - 2))


def _kernel(g: Graph, by: str, operands: list[Value], twin: Value, window: Window, groups: int) -> Value:
    """Our kernel for the gradient `by` the "Input" or the "Weight"."""
    family = "Depthwise" if is_depthwise(operands[1] if by == "Input" else twin, groups) else "Conv"
    inputs = [*operands, g.ints(twin.shape)]
    return g.kernel(f"{family}{by}Gradient", inputs, [twin], group=groups, **window.attributes)[0]


def _convolve(g: Graph, x: Value, weight: Value, bias: Value | None, window: Window, groups: int) -> Value:
    shape = (x.shape[0], weight.shape[0], *window.counts(x.shape[2:]))
    if x.dtype == torch.float32:
        g.weight(weight, bias)
        operands = [x, weight] if bias is None else [x, weight, bias]
        return g.approximate(g.op("Conv", *operands, shape=shape, group=groups, **window.attributes))
    # ORT has Conv for no other dtype.
    filters = _by_group(weight, 0, groups)
    columns = window.unfold(g, x).reshape([shape[0], groups, filters.shape[2], volume(shape[2:])])
    return _add_bias((filters @ columns).reshape(shape), bias)


def _input_gradient(
    g: Graph, grad: Value, weight: Value, sizes: Sequence[Int], window: Window, groups: int
) -> Value:
    planes, counts = (grad.shape[0], weight.shape[1] * groups), grad.shape[2:]
    if grad.dtype != torch.float32:
        columns = _by_group(weight, 0, groups).transpose() @ _by_group(grad, 1, groups)
        return window.fold(
            g, columns.reshape([*planes, volume(window.kernel), volume(counts)]), counts, sizes
        )
    # How much of the input lies past the last window depends on its size, which an attribute must not.
    reach = window.extents(counts)
    whole = g.op(
        "ConvTranspose",
        grad,
        weight,
        shape=(*planes, *reach),
        group=groups,
        strides=window.stride,
        dilations=window.dilation,
    )
    rest = [size + 2 * pad - extent for size, pad, extent in zip(sizes, window.padding, reach, strict=True)]
    if max(*window.stride, *window.dilation) > 1:
        whole = pad_planes(whole, [0] * window.dims, rest)
    return _kernel(g, "Input", [grad, weight], crop_planes(whole, window.padding, sizes), window, groups)


def _weight_gradient(g: Graph, grad: Value, x: Value, window: Window, groups: int) -> Value:
    """A product for each position in the kernel's first dim, so only a part is unfolded at once."""
    (batch, filters, *counts), channels = grad.shape, x.shape[1] // groups
    windows, taps = batch * volume(counts), volume(window.kernel[1:])
    padded = pad_planes(x, window.padding, window.padding)
    first, *others = window.taps(g, counts)
    positions = flat_positions([first.narrow(1, 0, 1), *others], padded.shape[2:])
    step = window.dilation[0] * volume(padded.shape[3:])
    tables = [positions + step * i for i in range(window.kernel[0])]
    # Gather is quick only on whole rows, so the channels go last; if a group has just one, the groups do.
    if channels == 1 and groups > 1:
        pixels = padded.flatten(2).transpose()
        rows = (
            _by_group(grad, 1, groups).permute([0, 3, 2, 1]).reshape([windows, filters // groups, 1, groups])
        )
        parts = [total(rows * pixels.gather(1, t).reshape([windows, 1, taps, groups]), [0]) for t in tables]
        sums = g.concat(parts, 1).movedim(2, 0)
    else:
        pixels = _by_group(padded, 1, groups).permute([1, 0, 3, 2])
        rows = _by_group(grad, 1, groups).permute([1, 2, 0, 3]).flatten(2)
        sums = g.concat(
            [rows @ pixels.gather(2, t).reshape([groups, windows, taps * channels]) for t in tables], 2
        )
    twin = sums.reshape([filters, *window.kernel, channels]).movedim(-1, 1)
    return _kernel(g, "Weight", [grad, x], twin, window, groups) if x.is_float else twin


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
    require_dtype(g, x, *_INTEGERS)
    if volume(shape) == 0:
        y = g.full(shape, 0, x.dtype)
    elif transposed:
        y = _add_bias(_input_gradient(g, x, weight, shape[2:], window, groups), bias)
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
    require_same_dtype(g, x, weight, "weight")
    require_same_dtype(g, x, grad, "grad_output")
    require_dtype(g, x, *_INTEGERS)

    def by_input() -> Value:
        if transposed:
            # Output padding can make room for windows that the input has no element for.
            return crop_planes(
                _convolve(g, grad, weight, None, window, groups), [0] * window.dims, x.shape[2:]
            )
        return _input_gradient(g, grad, weight, x.shape[2:], window, groups)

    def by_weight() -> Value:
        return _weight_gradient(g, *((x, grad) if transposed else (grad, x)), window, groups)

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
