"""Products that read quantized weights as they are stored (csrc/kernels/quantized_loops.inc)."""

import torch

from ...graph import Value, holds
from ...passes.draft import Draft
from ...primitives.matrix_products import Linear
from ...primitives.quantized import Dequantize
from .kernels import Results, element_code, kernel, sole_rounding

# As csrc/execute/four_bits.h has it.
_BLOCK = 32


def quantized_product(graph: Draft, p: Linear) -> Results:
    """For a second factor that is rows of int8, transposed, and cast or dequantized."""
    weights, is_transposed, dtypes = p.b, False, set()
    while node := weights.made_by("Transpose") or weights.made_by("Cast"):
        is_transposed ^= node.op == "Transpose"
        if node.op == "Cast":
            dtypes.add(weights.dtype)
        weights = node.operands[0]
    if not is_transposed or (rounding := sole_rounding(dtypes)) is None:
        return None
    scales, zeros = (graph.g.numbers([], dtype, [0]) for dtype in (torch.float32, torch.int8))
    if affine := weights.primitive(Dequantize):
        weights, scales = _codes_of(graph, affine), affine.scales
        zeros = zeros if affine.zeros is None else affine.zeros
    elif weights.dtype != torch.int8:
        return None
    addend = [] if p.addend is None else [p.addend.source("Expand")]
    return kernel(
        "QuantizedGemm", [p.a, weights, scales, zeros, *addend], p.results(), rounding=element_code(rounding)
    )


def _codes_of(graph: Draft, p: Dequantize) -> Value:
    (rows, length), groups = p.codes.shape, p.scales.shape[1]
    if not p.has_four_bits or p.codes not in graph.inputs or not holds(length // groups % _BLOCK == 0):
        return p.codes
    codes = graph.input_like(p.codes, unknown_dim=1)
    graph.codes[codes] = rows, length
    return codes
