"""Gradients of convolutions."""

from ...graph import Value
from .. import dynamic
from .rule import Gradients, Op, gradient
from .windows import Window


@gradient("Conv")
def conv(op: Op, dy: Value) -> Gradients:
    window, group = Window.of(op), op.attr("group", 1)
    dw = _weight_gradient(window, op.x, dy, op[1], group)
    return [window.spread(dy, op[1], op.x, group), dw, dynamic.total(dy, [0, *window.axes])]


@gradient("ConvTranspose")
def conv_transpose(op: Op, dy: Value) -> Gradients:
    if op.attr("output_shape") or op.attr("auto_pad", "").startswith("SAME"):
        raise NotImplementedError("its padding is implicit")
    window, group = Window.of(op), op.attr("group", 1)
    dx = window.crop(op.g.op("Conv", dy, op[1], group=group, **window.attrs), op.x)
    return [dx, _weight_gradient(window, dy, op.x, op[1], group), dynamic.total(dy, [0, *window.axes])]


def _weight_gradient(window: Window, x: Value, dy: Value, weight: Value, group: int) -> Value:
    """One matrix product of `dy` with the patches of `x`.

    The textbook form, a Conv that takes `dy` as its kernel, is several times slower in ONNX Runtime.
    """
    g, size = x.g, window.size
    patches = x
    if size > 1 or max(window.strides) > 1 or any(window.pads):
        # Each of these kernels copies one position of the window.
        offsets = g.arange(size)
        one_hot = offsets.unsqueeze(1).eq(offsets).cast(x.dtype).reshape([size, 1, *window.kernel])
        patches = window.crop(g.op("Conv", window.planes(x), one_hot, **window.attrs), dy)
    batch = dynamic.shape_of(dy, [0])
    places = dynamic.reduce(dynamic.shape_of(dy, window.axes), "ReduceProd", keepdims=True)

    def by_group(value: Value) -> Value:
        channels_first = dynamic.reshape(value, batch, -1, places).permute([1, 0, 2])
        return dynamic.reshape(channels_first, group, -1, batch * places)

    return dynamic.reshape_like(g.op("MatMul", by_group(dy), by_group(patches).permute([0, 2, 1])), weight)
