"""torchao's quantized weights, as csrc/device/quantized.cpp has checked them."""

import torch

from ...lower import Graph, Out, Value, lowering
from ...primitives.quantized import Dequantize


@lowering(torch.ops.ort.dequantize, meta=False)
def dequantize(
    g: Graph, codes: Value, scales: Value, zeros: Value | None, dtype: torch.dtype, has_four_bits: bool
) -> Out:
    groups = codes.shape[0], scales.numel // codes.shape[0]
    zeros = None if zeros is None else zeros.reshape(groups)
    return Out(Dequantize(codes, scales.reshape(groups), zeros, has_four_bits).output, dtype)
