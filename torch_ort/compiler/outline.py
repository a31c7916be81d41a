"""What must be known of an op at its call: its checks, its results, and whether it can be lowered."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from dataclasses import dataclass, field

import torch

from ..graph import Node
from ..graph.shapes import dense_strides
from ..graph.symbols import Code
from ..lower import Graph, Out, Unsupported
from ..lower.call import Call, symbols_of
from ..lower.records import Description
from ..lower.registry import LOWERINGS
from ..passes.draft import Draft
from ..passes.legalize import is_float32
from ..primitives.convolution import Convolution, ConvolutionInputGradient, ConvolutionWeightGradient
from ..primitives.matrix_products import Linear
from ..primitives.quantized import Dequantize
from .pipeline import make_standard


class Role(enum.IntEnum):
    """What an op means for where a long sequence is cut (csrc/execute/pieces.cpp)."""

    PLAIN = 0
    PRELUDE = 1
    """It only pads, casts or dequantizes, which the kernel of a product after it may do as it reads."""
    PRODUCT = 2
    """Its kernel reads whole operands from memory, so a cut before it costs nothing."""


_PRODUCTS = (Linear, Convolution, ConvolutionInputGradient, ConvolutionWeightGradient)


@dataclass
class Outline:
    """Read by csrc/python/compiler.cpp. Sizes and strides are registers of `code`."""

    code: Code
    falls_back: bool = False
    results: list[tuple[torch.dtype, list[int], list[int]] | None] = field(default_factory=list)
    written: list[int] = field(default_factory=list)
    """The operands that the op overwrites."""
    can_fail: bool = False
    is_random: bool = False
    role: Role = Role.PLAIN


def parameter_kinds(lowering: int) -> list[str]:
    return [kind for _, kind in LOWERINGS[lowering].parameters]


def compile_outline(description: Description, words: Sequence[int]) -> Outline:
    """Lowers one call to see what it does. The errors of its checks pass to the caller."""
    g = Graph()
    call = Call(g, description, symbols_of(g, words))
    try:
        outs = call.lower([g.value(view.dtype, view.shape) for view in call.views])
        written = [value.cast(call.views[index].dtype) for index, value in g.writes.items()]
        values = [out.value for out in outs if out] + written + [check.failed for check in g.checks]
        nodes = g.nodes_for(values)
        role = _role(nodes)
        # This raises if ORT lacks a kernel. It has all for float32, so most ops need not be expanded.
        if not all(map(is_float32, nodes)):
            make_standard(Draft(g, values))
    except Unsupported:
        return Outline(g.symbols.compile([]), falls_back=True)
    code = g.symbols.compile([])
    results = [None if out is None else _layout(out, code) for out in outs]
    return Outline(code, False, results, list(g.writes), bool(g.checks), call.is_random, role)


def _role(nodes: Sequence[Node]) -> Role:
    if any(isinstance(node.primitive, _PRODUCTS) for node in nodes):
        return Role.PRODUCT
    if any(isinstance(node.primitive, Dequantize) for node in nodes):
        return Role.PRELUDE
    return Role.PRELUDE if {node.op for node in nodes} - {"Transpose"} in ({"Pad"}, {"Cast"}) else Role.PLAIN


def _layout(out: Out, code: Code) -> tuple[torch.dtype, list[int], list[int]]:
    strides = dense_strides(out.value.shape, out.order or range(out.value.rank))
    return out.value.dtype, code.registers(out.value.shape), code.registers(strides)
