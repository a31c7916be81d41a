"""Gives 3x3 convolutions with constant filters to Winograd's algorithm (csrc/kernels/winograd.cpp).

Its error is relative to the largest value near a window, not in it, so the user must have allowed that.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Collection, Container, Sequence

import torch

from ..graph import Builder, Node, Value, hint
from ..graph.builder import prune
from ..graph.shapes import same
from ..lower.context import KERNEL_DOMAIN, Graph
from .layouts import CHANNELS_FIRST, CHANNELS_LAST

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


def replace_winograd(
    g: Graph, nodes: Sequence[Node], constants: Container[Value], outputs: Collection[Value]
) -> list[Node]:
    """`nodes`, with one kernel for each convolution that gains by it and the nodes that finish its result."""
    convolutions = [node for node in nodes if g.approximable.get(node.outputs[0]) and _pays(node, constants)]
    if not convolutions:
        return list(nodes)
    readers: dict[Value, list[Node]] = defaultdict(list)
    for node in nodes:
        for value in node.operands:
            readers[value].append(node)
    sole_reader = {v: found[0] for v, found in readers.items() if len(found) == 1 and v not in outputs}
    chains = {chain[-1]: chain for chain in [_chain(conv, sole_reader) for conv in convolutions]}

    result: list[Node] = []
    computed: set[Value] = set()

    def add(node: Node) -> None:
        for value in node.operands:
            if value.node is not None and value not in computed:
                add(value.node)
        result.append(node)
        computed.update(node.outputs)

    for node in nodes:
        if not computed.issuperset(node.outputs):
            add(_replacement(g, chains[node]) if node in chains else node)
    return prune(result, outputs)


def _pays(node: Node, constants: Container[Value]) -> bool:
    """Any size is computed right, so those of the input are only hints."""
    if node.op != "Conv" or node.operands[1] not in constants:
        return False
    filters, channels, *kernel = map(hint, node.operands[1].shape)
    if kernel != [3, 3] or {node.attrs["group"], *node.attrs["strides"], *node.attrs["dilations"]} != {1}:
        return False
    batch, _, *plane = map(hint, node.outputs[0].shape)
    tiles = math.prod(math.ceil(size / _TILE) for size in plane)
    return (
        channels % _LANES == filters % _LANES == 0
        and _LEAST_SAVING * (channels + filters) <= channels * filters <= _MOST_KERNELS
        and batch * tiles >= _LEAST_TILES
        and 2 * math.prod(plane) >= tiles * _TILE**2
    )


def _chain(conv: Node, sole_reader: dict[Value, Node]) -> list[Node]:
    """`conv` and the nodes after it that the kernel can do. They leave `sole_reader`: none is taken twice."""
    chain = [conv]
    for op in ("BatchNormalization", "Add", "Relu"):
        node = sole_reader.get(chain[-1].outputs[0])
        if node is None or node.op != op:
            continue
        if op == "Add" and not same(node.operands[0].shape, node.operands[1].shape):
            continue
        chain.append(node)
        for value in node.operands:
            sole_reader.pop(value, None)
    return chain


def _replacement(g: Builder, chain: Sequence[Node]) -> Node:
    """The new node for the result of `chain`: a Transpose, which a Winograd convolution after it cancels."""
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
    (y,) = g.node(
        "WinogradConv",
        [x.permute(CHANNELS_LAST), weight, _transformed(g, weight), scale, shift, *residual],
        [(x.dtype, [result.shape[d] for d in CHANNELS_LAST])],
        KERNEL_DOMAIN,
        pads=chain[0].attrs["pads"],
        block=block,
        relu=int(chain[-1].op == "Relu"),
    )
    result.node = Node("Transpose", [y], {"perm": CHANNELS_FIRST}, outputs=[result])
    return result.node


def _transformed(g: Builder, weight: Value) -> Value:
    """A matrix of channels by filters for each pair of points, from nodes that ORT folds into a constant."""
    rows = [[p**k / math.prod(p - q for q in _POINTS if q != p) for k in range(3)] for p in _POINTS]
    rows.append([0.0, 0.0, 1.0])  # The point at infinity.
    factors = [a * b for down in rows for across in rows for a in down for b in across]
    taps = weight.permute([2, 3, 1, 0]).reshape([9, weight.shape[0] * weight.shape[1]])
    return g.numbers(factors, torch.float32, [_PRODUCTS, 9]) @ taps
