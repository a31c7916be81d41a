"""The kernels of csrc/kernels/attention.cpp."""

from collections.abc import Sequence

import torch

from ... import _C
from ...graph import Number, Type, Value, holds
from ...graph.shapes import inverse
from ...passes.draft import Draft
from ...primitives.attention import Attention, AttentionGradients, PlainAttention
from ...primitives.sums import total
from .kernels import Results, as_stored, element_code, kernel, takes

# The kernel shares out blocks of this many queries, and its product is made for the widths of heads.
_BLOCK_ROWS, _WIDEST = 96, 256
# Multiplications that are not worth sharing out.
_SMALL = 1 << 20


@takes(Attention)
def attention(graph: Draft, p: Attention) -> Results:
    return _run(
        "Attention", [p.query, p.key, p.value], [], p.mask, [p.scale], p.results(), causal=int(p.is_causal)
    )


@takes(AttentionGradients)
def attention_gradients(graph: Draft, p: AttentionGradients) -> Results:
    (batch, heads, _, width), operands = p.query.shape, [p.query, p.key, p.value]
    results = [(x.dtype, (batch, x.shape[2], heads, width)) for x in operands]
    tensors = [*operands, p.grad, p.y]
    shares = _run(
        "AttentionBackward", tensors, [p.logsumexp], p.mask, [p.scale], results, causal=int(p.is_causal)
    )
    return list(map(_join_heads, shares, operands))


@takes(PlainAttention)
def plain_attention(graph: Draft, p: PlainAttention) -> Results:
    batch, heads, length, width = p.query.shape
    blocks = batch * heads * ((length + _BLOCK_ROWS - 1) // _BLOCK_ROWS)
    keeps_threads_busy = (blocks >= _C.thread_count()) | (p.query.numel * p.key.shape[2] < _SMALL)
    if not holds((width == p.value.shape[3]) & (width <= _WIDEST) & keeps_threads_busy):
        return None
    tensors, numbers = [p.query, p.key, p.value], [p.scale, p.filler]
    return _run(
        "PlainAttention",
        tensors,
        [],
        p.mask,
        numbers,
        p.results(),
        causal=0,
        rounding=element_code(p.rounding),
    )


def _run(
    op: str,
    tensors: Sequence[Value],
    vectors: Sequence[Value],
    mask: Value | None,
    numbers: Sequence[Number],
    results: Sequence[Type],
    **attributes: int,
) -> list[Value]:
    """`tensors` begin with the query, key and value."""
    g = tensors[0].g
    if mask is None:
        mask = g.numbers([], torch.float32, [0])
    else:
        mask = mask.source("Expand")
        mask = mask.reshape([1] * (4 - mask.rank) + [*mask.shape])
        mask = mask.expand([*mask.shape[:3], tensors[1].shape[2]])
    orders = [_order_in_place(x) for x in tensors]
    inputs = [
        *map(Value.permute, tensors, orders),
        *vectors,
        mask,
        g.numbers(numbers, torch.float32, [len(numbers)]),
    ]
    if not vectors:  # The forward kernels read keys and values of 16 bits.
        inputs[1:3] = map(as_stored, inputs[1:3])
    return kernel(op, inputs, results, orders=[dim for order in orders for dim in order], **attributes)


def _order_in_place(x: Value) -> list[int]:
    """The order of dims in which the kernels read `x` with no Transpose, if its rows are whole."""
    node = x.made_by("Transpose")
    return inverse(node.attrs["perm"]) if node and node.attrs["perm"][3] == 3 else [0, 1, 2, 3]


def _join_heads(shares: Value, like: Value) -> Value:
    """The gradient of `like`, from the share of each head of the query."""
    batch, heads, length, width = like.shape
    if not holds(shares.shape[2] == heads):
        shares = total(shares.reshape([batch, length, heads, shares.shape[2] // heads, width]), [3])
    return shares
