"""Gives 3x3 convolutions to Winograd's algorithm (csrc/kernels/winograd.cpp).

Its error is relative to the largest value near a window, not in it, so the user must have allowed that.
"""

import itertools
import math
from collections.abc import Sequence

import torch

from ...graph import Builder, Node, Value, holds
from ...graph.shapes import volume
from ...passes.draft import Draft
from ...passes.simplify import simplify
from .filtering import CHANNELS_FIRST, CHANNELS_LAST, finishing_chain
from .kernels import kernel

# These three are the kernel's too. The usual points, 1 and 2, lose several times as much to rounding.
_POINTS = (0.0, 0.625, -0.625, 1.5, -1.5)
_TILE = 4
_LANES = 8

_PRODUCTS = (_TILE + 2) ** 2
# The transforms cost as channels + filters, and the saving goes as channels * filters.
_LEAST_SAVING = 24
# Transformed filters are four times as large, and each run reads them all.
_MOST_KERNELS = 128 * 128
_LEAST_TILES = 32
_BLOCK_BYTES = 4 << 20


def choose_winograd(graph: Draft) -> None:
    """One kernel takes each convolution that gains by it, and the nodes that finish its result."""
    edits = graph.edits
    for conv in graph.each("Conv"):
        if graph.g.approximable.get(conv.outputs[0]) and _pays(conv):
            chain = finishing_chain(graph, conv, ["Relu"])
            graph.replace_node(chain[-1], _replacement(graph.g, chain))
    if graph.edits != edits:
        simplify(graph)


def _pays(conv: Node) -> bool:
    filters, channels, *window = map(int, conv.operands[1].shape)
    if window != [3, 3] or {conv.attrs["group"], *conv.attrs["strides"], *conv.attrs["dilations"]} != {1}:
        return False
    batch, _, *plane = conv.outputs[0].shape
    tiles = volume([(size + _TILE - 1) // _TILE for size in plane])
    return (
        channels % _LANES == filters % _LANES == 0
        and _LEAST_SAVING * (channels + filters) <= channels * filters <= _MOST_KERNELS
        and holds((batch * tiles >= _LEAST_TILES) & (2 * volume(plane) >= tiles * _TILE**2))
    )


def _replacement(g: Builder, chain: Sequence[Node]) -> Value:
    """The result of `chain`. It ends in a Transpose, which a Winograd convolution after it cancels."""
    x, weight, *bias = chain[0].operands
    filters, channels = map(int, weight.shape[:2])
    scale = g.full([filters], 1, x.dtype)
    shift = bias[0] if bias else g.full([filters], 0, x.dtype)
    residual = []
    for before, node in itertools.pairwise(chain):
        others = [v for v in node.operands if v is not before.outputs[0]]
        if node.op == "BatchNormalization":
            gain, offset, mean, variance = others
            scale = gain / (variance + node.attrs["epsilon"]).sqrt()
            shift = (shift - mean) * scale + offset
        elif node.op == "Add":
            residual = [others[0].permute(CHANNELS_LAST)]
    result = chain[-1].outputs[0]
    block = _BLOCK_BYTES // (_PRODUCTS * (channels + filters) * x.dtype.itemsize)
    (y,) = kernel(
        "WinogradConv",
        [x.permute(CHANNELS_LAST), weight, _transformed(g, weight), scale, shift, *residual],
        [(x.dtype, [result.shape[d] for d in CHANNELS_LAST])],
        pads=chain[0].attrs["pads"],
        block=block,
        relu=int(chain[-1].op == "Relu"),
    )
    return y.permute(CHANNELS_FIRST)


def _transformed(g: Builder, weight: Value) -> Value:
    """A matrix of channels by filters for each pair of points."""
    rows = [[p**k / math.prod(p - q for q in _POINTS if q != p) for k in range(3)] for p in _POINTS]
    rows.append([0.0, 0.0, 1.0])  # The point at infinity.
    factors = [a * b for down in rows for across in rows for a in down for b in across]
    taps = weight.permute([2, 3, 1, 0]).reshape([9, weight.shape[0] * weight.shape[1]])
    return g.numbers(factors, torch.float32, [_PRODUCTS, 9]) @ taps
