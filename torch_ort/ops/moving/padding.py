"""Padding and its gradients, and the gradients of views, which pad with zeros."""

from collections.abc import Sequence

import torch

from ...graph.shapes import inverse
from ...lower import Graph, Int, Out, Value, lowering, require, select, smax, smin, wrap_dim
from ...primitives.indices import ScatterSlices
from ...primitives.sums import total
from ..shared.indices import at_least_1d, listed
from .rearrange import flipped

aten = torch.ops.aten

Margins = dict[int, tuple[Int, Int]]
"""By dim, how many elements to add before and after. A negative number crops."""


def _margins(rank: int, padding: Sequence[Int]) -> Margins:
    return {rank - 1 - i: (padding[2 * i], padding[2 * i + 1]) for i in range(len(padding) // 2)}


def _grow(g: Graph, x: Value, margins: Margins, value: Value | None = None, mode: str = "constant") -> Value:
    """Applies the positive margins."""
    before, after = ([smax(margins.get(d, (0, 0))[side], 0) for d in range(x.rank)] for side in (0, 1))
    shape = [b + n + a for b, n, a in zip(before, x.shape, after, strict=True)]
    if x.is_empty:
        return g.full(shape, 0, x.dtype) if value is None else value.expand(shape)
    return g.op("Pad", x, g.ints(before + after), *([] if value is None else [value]), shape=shape, mode=mode)


def _crop(x: Value, margins: Margins) -> Value:
    """Applies the negative margins, which providers' Pad kernels disagree on."""
    for dim, (before, after) in margins.items():
        if (before < 0) | (after < 0):
            x = x.slice(dim, smax(-before, 0), x.shape[dim] + smin(after, 0))
    return x


@lowering(aten.constant_pad_nd, widen=False, meta=False, fits=["value"])
def constant_pad_nd(g: Graph, x: Value, padding: list[Int], value: Value) -> Out:
    require(len(padding) % 2 == 0, f"Length of pad must be even but instead it equals {len(padding)}")
    require(
        len(padding) <= 2 * x.rank,
        "Length of pad should be no more than twice the number of dimensions of the input. "
        f"Pad length is {len(padding)} while the input has {x.rank} dimensions.",
    )
    if not padding:
        return Out(x, order=g.order_of(x))
    margins = _margins(x.rank, padding)
    for dim, (before, after) in margins.items():
        require(
            x.shape[dim] + smin(before, 0) + smin(after, 0) >= 0,
            f"The input size {x.shape[dim]}, plus negative padding {before} and {after} resulted in a "
            f"negative output size, which is invalid. Check dimension {dim} of your input.",
        )
    order = g.format_of(x) or list(range(x.rank))
    in_memory = {order.index(dim): margin for dim, margin in margins.items()}
    padded = _grow(g, _crop(x.permute(order), in_memory), in_memory, value)
    return Out(padded.permute(inverse(order)), order=order)


def _padded_shape(x: Value, padding: Sequence[Int], dims: int, mode: str) -> list[Int]:
    require(len(padding) == 2 * dims, f"padding size is expected to be {2 * dims}, but got: {len(padding)}")
    require(
        x.rank in (dims + 1, dims + 2) and all(n != 0 for n in x.shape[-dims - 1 :]),
        f"Expected {dims + 1}D or {dims + 2}D (batch mode) tensor with possibly 0 batch size and other "
        f"non-zero dimensions for input, but got: {listed(x.shape)}",
    )
    require(
        x.dtype != torch.bool, "padding with this mode is not implemented for 'Bool'", NotImplementedError
    )
    shape = list(x.shape)
    for dim, (before, after) in _margins(x.rank, padding).items():
        require(
            mode != "reflect" or smax(before, after) < shape[dim],
            "Padding size should be less than the corresponding input dimension, "
            f"but got: padding ({before}, {after}) at dimension {dim} of input {listed(x.shape)}",
        )
        shape[dim] += before + after
    sizes = shape[-dims:]
    require(
        all(n >= 0 for n in sizes) and any(n > 0 for n in sizes),
        f"input {listed(x.shape)} is too small. Calculated output: {listed(shape)}",
    )
    return shape


def _fold_margin(g: Graph, grad: Value, dim: int, before: Int, after: Int, mode: str) -> Value:
    """Adds the gradient of the margins of `dim` to the elements that they were copied from."""
    size = grad.shape[dim] - before - after
    folded = grad.narrow(dim, before, size)
    for start, length, is_before in ((0, before, True), (before + size, after, False)):
        if length > 0:
            part = grad.narrow(dim, start, length)
            part = flipped(g, part, [dim]) if mode == "reflect" else total(part, [dim], keepdim=True)
            near = int(mode == "reflect")
            far = size - near - part.shape[dim]
            folded = folded + _grow(g, part, {dim: (near, far) if is_before else (far, near)})
    return folded


def _define_padding(name: str, dims: int, mode: str) -> None:
    @lowering(getattr(aten, name), widen=False, meta=False)
    def forward(g: Graph, x: Value, padding: list[Int]) -> Out:
        _padded_shape(x, padding, dims, mode)
        margins = _margins(x.rank, padding)
        order = g.format_of(x) if x.rank == dims + 2 else None
        return Out(_crop(_grow(g, x, margins, mode=mode), margins), order=order)

    @lowering(getattr(aten, name + "_backward"), meta=False)
    def backward(g: Graph, grad: Value, x: Value, padding: list[Int]) -> Out:
        shape = _padded_shape(x, padding, dims, mode)
        require(
            list(grad.shape) == shape, f"grad_output has shape {listed(grad.shape)}, expected {listed(shape)}"
        )
        for dim, (before, after) in _margins(x.rank, padding).items():
            if (before < 0) | (after < 0):
                grad = _grow(g, grad, {dim: (-before, -after)})
            grad = _fold_margin(g, grad, dim, smax(before, 0), smax(after, 0), mode)
        return Out(grad.reshape(x.shape), order=g.format_of(x) if x.rank == dims + 2 else None)


for _dims in (1, 2, 3):
    _define_padding(f"reflection_pad{_dims}d", _dims, "reflect")
    _define_padding(f"replication_pad{_dims}d", _dims, "edge")


def _check_gradient(grad: Value, shape: Sequence[Int]) -> None:
    require(
        grad.shape == tuple(shape), f"grad_output has shape {listed(grad.shape)}, expected {listed(shape)}"
    )


@lowering(aten.select_backward, widen=False, meta=False)
def select_backward(g: Graph, grad: Value, sizes: list[Int], dim: int, index: Int) -> Value:
    require(len(sizes) > 0, "select() cannot be applied to a 0-dim tensor.", IndexError)
    dim = wrap_dim(dim, len(sizes))
    size = sizes[dim]
    require(
        (-size <= index) & (index < size),
        f"select(): index {index} out of range for tensor of size {listed(sizes)} at dimension {dim}",
        IndexError,
    )
    _check_gradient(grad, sizes[:dim] + sizes[dim + 1 :])
    index %= size
    return _grow(g, grad.unsqueeze(dim), {dim: (index, size - 1 - index)})


@lowering(aten.slice_backward, widen=False, meta=False)
def slice_backward(
    g: Graph, grad: Value, sizes: list[Int], dim: int, start: Int, end: Int, step: Int
) -> Value:
    require(len(sizes) > 0, "slice() cannot be applied to a 0-dim tensor.", IndexError)
    require(step > 0, "slice step must be positive")
    dim = wrap_dim(dim, len(sizes))
    size = sizes[dim]
    start, end = (select(i < 0, smax(i + size, 0), smin(i, size)) for i in (start, end))
    count = -(smin(start - end, 0) // step)
    _check_gradient(grad, [*sizes[:dim], count, *sizes[dim + 1 :]])
    if grad.is_empty:
        return g.full(sizes, 0, grad.dtype)
    if step != 1:
        step = smin(step, size)
        spread = _grow(g, grad.unsqueeze(dim + 1), {dim + 1: (0, step - 1)}).flatten(dim, dim + 1)
        grad = spread.slice(dim, 0, (count - 1) * step + 1)
    return _grow(g, grad, {dim: (start, size - start - grad.shape[dim])})


@lowering(aten.unfold_backward, meta=False)
def unfold_backward(g: Graph, grad: Value, sizes: list[Int], dim: int, size: Int, step: Int) -> Value:
    require(step > 0, f"step is {step} but must be > 0", ValueError)
    dim = wrap_dim(dim, len(sizes))
    zeros = g.full(sizes, 0, grad.dtype)
    if grad.is_empty:
        return zeros
    if not sizes:
        return at_least_1d(grad).select(0, 0)
    count = (sizes[dim] - size) // step + 1
    _check_gradient(grad, [*sizes[:dim], count, *sizes[dim + 1 :], size])
    windows = grad.movedim(-1, dim + 1).flatten(dim, dim + 1)
    positions = (g.arange(count) * step).unsqueeze(1) + g.arange(size)
    return ScatterSlices(zeros, dim, positions.flatten(), windows, "add").output
