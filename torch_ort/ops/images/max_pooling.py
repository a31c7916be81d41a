"""Max pooling, plain, adaptive and fractional, and its inverse. An index counts within its own plane."""

from collections.abc import Sequence

import torch

from ...graph.shapes import volume
from ...lower import Graph, Int, Out, Value, lowering, require, smax
from ...primitives.pooling import MaxPool, MaxPoolGradient, pick_maxima
from ..shared.checks import require_float, require_same_dtype, require_shape
from ..shared.planes import adaptive_windows, plane_order, pooling_window, require_planes

aten = torch.ops.aten

_INTEGERS = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)


def _unpool_gradient(g: Graph, grad: Value, x: Value, indices: Value, dims: int) -> Value:
    require_same_dtype(g, x, grad)
    require_float(g)
    require(indices.dtype == torch.int64, f"{g.op_name}: expected int64 indices, but got {indices.dtype}")
    require_shape(g, indices, grad.shape, "indices")
    require_shape(g, grad, [*x.shape[:-dims], *grad.shape[-dims:]], "grad_output")
    if grad.is_empty:
        return g.full(x.shape, 0, x.dtype)
    size, values, positions = volume(x.shape[-dims:]), grad.flatten(-dims), indices.flatten(-dims)
    return MaxPoolGradient(values, positions, size).output.reshape(x.shape)


@lowering(aten.max_pool2d_with_indices)
def max_pool2d(
    g: Graph,
    x: Value,
    kernel: list[int],
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    ceil_mode: bool,
) -> Sequence[Value]:
    require_float(g, *_INTEGERS)
    window = pooling_window(2, kernel, stride, padding, dilation)
    return MaxPool(x, window, window.counts(x.shape[-2:], ceil_mode)).outputs


@lowering(aten.max_pool3d_with_indices, meta=False)
def max_pool3d(
    g: Graph,
    x: Value,
    kernel: list[int],
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    ceil_mode: bool,
) -> list[Out]:
    window = pooling_window(3, kernel, stride, padding, dilation)
    for name, numbers in ("kernel size", kernel), ("stride", window.stride), ("dilation", dilation):
        require(min(numbers) > 0, f"{name} should be greater than zero, but got {numbers}")
    require(min(padding) >= 0, f"pad must be non-negative, but got pad: {padding}")
    require(
        all(pad <= size // 2 for pad, size in zip(window.padding, window.kernel, strict=True)),
        f"pad should be at most half of effective kernel size, but got pad={padding}, kernel_size={kernel}",
    )
    require_planes(g, x, 3)
    counts = window.counts(x.shape[-3:], ceil_mode)
    require(
        all(n > 0 for n in counts),
        f"Given input size: {list(x.shape)}. Calculated output size: {counts}. Output size is too small",
    )
    require_float(g, *_INTEGERS)
    if x.is_empty:
        results: Sequence[Value] = [
            g.full([*x.shape[:-3], *counts], 0, dtype) for dtype in (x.dtype, torch.int64)
        ]
    else:
        results = MaxPool(x, window, counts).outputs
    return [Out(result, order=plane_order(g, x, 3)) for result in results]


@lowering(aten.adaptive_max_pool2d, aten.adaptive_max_pool3d)
def adaptive_max_pool(g: Graph, x: Value, counts: list[Int]) -> Sequence[Value]:
    require_float(g)
    windows = [
        adaptive_windows(g, size, count) for size, count in zip(x.shape[-len(counts) :], counts, strict=True)
    ]
    return pick_maxima(x, [g.op("Min", positions, ends - 1) for positions, ends in windows])


@lowering(aten.fractional_max_pool2d, aten.fractional_max_pool3d)
def fractional_max_pool(
    g: Graph, x: Value, kernel: list[int], counts: list[Int], samples: Value
) -> Sequence[Value]:
    dims = len(kernel)
    require_float(g)
    require_same_dtype(g, x, samples)
    batch, channels = volume(x.shape[: -dims - 1]), x.shape[-dims - 1]
    require(
        samples.rank == 3
        and samples.shape[0] >= batch
        and samples.shape[1] == channels
        and samples.shape[2] == dims,
        f"Expect _random_samples to have size {[batch, channels, dims]}, got {list(samples.shape)}",
    )
    samples = samples.narrow(0, 0, batch).reshape([*x.shape[:-dims], dims])

    def rounded(value: Value) -> Value:
        return value.cast(g.dtype).cast(x.dtype)

    tables = []
    for dim, (size, width, count) in enumerate(zip(x.shape[-dims:], kernel, counts, strict=True)):
        sample = samples.narrow(-1, 1 - dim if dims == 2 else dim, 1)
        last, steps = size - width, g.arange(count)
        alpha = rounded(rounded(g.scalar(last, x.dtype)) / rounded(g.scalar(smax(count - 1, 1), x.dtype)))
        starts = rounded(rounded(rounded(steps.cast(x.dtype)) + sample) * alpha).cast(torch.int64)
        starts = g.where(steps.eq(count - 1), last, starts - rounded(sample * alpha).cast(torch.int64))
        starts = g.checked_index(starts, last + 1, "_random_samples must lie in [0, 1)", RuntimeError)
        tables.append(starts.unsqueeze(-1) + g.arange(width))
    return pick_maxima(x, tables)


@lowering(aten.max_pool2d_with_indices_backward)
def max_pool2d_backward(
    g: Graph,
    grad: Value,
    x: Value,
    kernel: list[int],
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    ceil_mode: bool,
    indices: Value,
) -> Value:
    return _unpool_gradient(g, grad, x, indices, 2)


@lowering(aten.max_pool3d_with_indices_backward, meta=False)
def max_pool3d_backward(
    g: Graph,
    grad: Value,
    x: Value,
    kernel: list[int],
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    ceil_mode: bool,
    indices: Value,
) -> Out:
    require_planes(g, x, 3)
    return Out(_unpool_gradient(g, grad, x, indices, 3), order=plane_order(g, x, 3))


@lowering(aten.adaptive_max_pool2d_backward)
def adaptive_max_pool2d_backward(g: Graph, grad: Value, x: Value, indices: Value) -> Value:
    return _unpool_gradient(g, grad, x, indices, 2)


@lowering(aten.adaptive_max_pool3d_backward)
def adaptive_max_pool3d_backward(g: Graph, grad: Value, x: Value, indices: Value) -> Value:
    return _unpool_gradient(g, grad, x, indices, 3)


@lowering(aten.fractional_max_pool2d_backward, aten.fractional_max_pool3d_backward, meta=False)
def fractional_max_pool_backward(
    g: Graph, grad: Value, x: Value, kernel: list[int], counts: list[Int], indices: Value
) -> Value:
    require_planes(g, x, len(kernel))
    require_shape(g, grad, [*x.shape[: -len(kernel)], *counts], "grad_output")
    return _unpool_gradient(g, grad, x, indices, len(kernel))


def _max_unpool(g: Graph, x: Value, indices: Value, sizes: list[Int], dims: int) -> Value:
    require(
        indices.dtype == torch.int64, f"elements in indices should be type int64 but got: {indices.dtype}"
    )
    require(
        len(sizes) == dims, f"There should be exactly {dims} elements in output_size, but got {len(sizes)}"
    )
    require(
        all(n >= 0 for n in sizes),
        f"output_size must contain non-negative spatial dimensions, but got {sizes}",
    )
    require_planes(g, x, dims)
    require_shape(g, indices, x.shape, "indices")
    require_float(g)
    lead, message = x.shape[:-dims], "Found an invalid max index: it lies outside the output"
    if x.is_empty:
        return g.full([*lead, *sizes], 0, x.dtype)
    require(volume(sizes) > 0, message)
    positions = g.checked_index(indices.flatten(-dims), volume(sizes), message, RuntimeError)
    zeros = g.full([*lead, volume(sizes)], 0, x.dtype)
    return g.op("ScatterElements", zeros, positions, x.flatten(-dims), axis=-1).reshape([*lead, *sizes])


@lowering(aten.max_unpool2d, meta=False)
def max_unpool2d(g: Graph, x: Value, indices: Value, sizes: list[Int]) -> Out:
    return Out(_max_unpool(g, x, indices, sizes, 2), order=plane_order(g, x, 2))


@lowering(aten.max_unpool3d, meta=False)
def max_unpool3d(
    g: Graph, x: Value, indices: Value, sizes: list[Int], stride: list[int], padding: list[int]
) -> Value:
    require(
        len(stride) == len(padding) == 3, "There should be exactly three elements in stride and in padding"
    )
    require(min(stride) > 0, f"strides should be greater than zero, but got stride: {stride}")
    return _max_unpool(g, x, indices, sizes, 3)
