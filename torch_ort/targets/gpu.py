"""What the providers of GPUs share: memory of their own, one stream, and a kernel for each node."""

from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any

import torch

from .. import _C
from ..graph import HALVES, Node, Primitive, Value, holds
from ..graph.shapes import volume
from ..passes.draft import Draft, Pass
from ..passes.expand import choose_kernels
from ..passes.in_place import update_in_place
from ..passes.numbers import pack_scalars, share_scalars
from ..passes.ordering import order_for_memory, widen_again
from ..primitives.attention import Attention, AttentionGradients, PlainAttention
from ..primitives.convolution import Convolution
from ..primitives.matrix_products import BatchProduct, Linear
from ..primitives.norms import LayerNorm, RmsNorm
from ..primitives.random import Chance
from ..primitives.softmax import Softmax
from ..primitives.sums import Sum
from . import whole_ops
from .generic import Target

# Each gives a primitive's results from one node, and perhaps moves around it.
_ONE_NODE: dict[type[Primitive], Callable[[Draft, Any], Value | Sequence[Value] | None]] = {
    **dict.fromkeys([Linear, BatchProduct, Softmax], lambda graph, p: p.expand(graph.g)),
    Convolution: lambda graph, p: p.as_conv(graph.g) if p.x.is_float else None,
    LayerNorm: whole_ops.layer_norm,
    RmsNorm: whole_ops.rms_norm,
    Attention: whole_ops.attention,
    PlainAttention: whole_ops.plain_attention,
}
_CORES = {"Gemm", "MatMul", "Softmax", "Conv", "LayerNormalization", "SimplifiedLayerNormalization"}
_CORES |= {"MultiHeadAttention"}
# From this many elements on, work with large temporaries is done in pieces.
_LARGE, _PIECES = 1 << 20, 8


class Gpu(Target):
    """A subclass's kernels are right in every dtype that they take, and elementwise ones work in place."""

    computes_halves = True

    def __init__(self, provider: _C.Provider) -> None:
        super().__init__(provider)
        _C.share_stream(provider)

    def trusts(self, provider: _C.Provider, dtype: torch.dtype) -> bool:
        return True

    def take(self, graph: Draft, primitive: Primitive) -> Value | Sequence[Value] | None:
        if isinstance(primitive, Sum) and primitive.x.dtype not in HALVES:
            return primitive.in_stages()
        if isinstance(primitive, Chance) and holds(volume(primitive.shape) >= _LARGE):
            return primitive.in_pieces(_PIECES)
        if (results := self._in_one_node(graph, primitive)) is not None:
            return results
        if isinstance(primitive, Attention | AttentionGradients) and primitive.query.dtype not in HALVES:
            return _head_by_head(graph, primitive)
        return None

    def _in_one_node(self, graph: Draft, primitive: Primitive) -> Value | Sequence[Value] | None:
        build = _ONE_NODE.get(type(primitive))
        if build is None or (results := build(graph, primitive)) is None:
            return None
        core = _core_of(results if isinstance(results, Value) else results[0])
        return results if self.has_kernel(graph.provider, core) else None

    def objection(self, graph: Draft, node: Node, on_provider: Container[Node | None]) -> str:
        return ""

    def first_passes(self) -> list[Pass]:
        return [choose_kernels]

    def passes(self) -> list[Pass]:
        return [
            share_scalars,
            pack_scalars,
            widen_again,
            *super().passes(),
            update_in_place,
            order_for_memory,
        ]


class PretendGpu(Gpu):
    """The test provider, when it is told to take every op."""

    @classmethod
    def serves(cls, kind: str, options: Mapping[str, str]) -> bool:
        return kind == "TestExecutionProvider" and options.get("all_ops", "0").lower() not in ("0", "false")


def _head_by_head(graph: Draft, p: Attention | AttentionGradients) -> Sequence[Value] | None:
    """Expanded attention holds several copies of its scores, which PyTorch's own kernels never store."""
    g, (batch, heads, length, width), key_length = graph.g, p.query.shape, p.key.shape[2]
    if not holds((batch * heads * length * key_length >= _LARGE) & (key_length >= 2 * width)):
        return None
    count = next(n for n in range(_PIECES, 0, -1) if int(p.key.shape[1]) % n == 0)
    mask = None if p.mask is None else whole_ops.four_dims(p.mask)

    def share(x: Value, index: int) -> Value:
        x = mask if x is p.mask and mask is not None else x
        return x if x is mask and x.shape[1] == 1 else x.narrow(1, index * (n := x.shape[1] // count), n)

    shares = [p.with_operands(share(x, i) for x in p.operands).expand(g) for i in range(count)]
    # One node needs all results of a share, so that ORT ends that before it starts the next.
    joined = g.concat([g.concat([y.flatten() for y in results], 0).unsqueeze(0) for results in shares], 0)
    wholes, start = [], 0
    for y, (_, shape) in zip(shares[0], p.results(), strict=True):
        stacked = joined.narrow(1, start, y.numel).reshape([count, *y.shape])
        wholes.append(stacked.movedim(0, 2 if y.rank == 4 else 1).reshape(shape))
        start += y.numel
    return wholes


def _core_of(result: Value) -> Node:
    """The nearest node behind `result` that does the work."""
    nodes = [result.node]
    for node in nodes:
        if node is not None and node.op in _CORES:
            return node
        nodes += [value.node for value in reversed(node.operands)] if node else []
    raise AssertionError(f"{result} comes of none of {_CORES}")
