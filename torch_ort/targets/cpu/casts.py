"""Lets kernels that compute in float32 do the 16-bit casts around them (csrc/kernels/kernel.h)."""

import torch

from ...graph import HALVES, Value
from ...passes.draft import Draft
from .kernels import DOMAIN, as_stored, element_code

# Those that a transformer is made of. A kernel that only moves elements would take another dtype literally.
_KERNELS = (
    "Gemm",
    "QuantizedGemm",
    "Attention",
    "PlainAttention",
    "RMSNorm",
    "LayerNorm",
    "RotaryEmbedding",
    "Softmax",
)


def absorb_casts(graph: Draft) -> None:
    for node in graph.each(*_KERNELS):
        inputs = [None if value is None else as_stored(value) for value in node.inputs]
        results = [_as_wanted(graph, value) for value in node.outputs]
        if node.domain != DOMAIN or (inputs == node.inputs and results == node.outputs):
            continue
        attrs = {"narrowed": [element_code(value.dtype) for value in results]}
        if widened := [i for i, value in enumerate(inputs) if value is not node.inputs[i]]:
            attrs["widened"] = widened
        news = graph.g.variant(node, inputs, results, **attrs)
        graph.replace(dict(zip(results, news, strict=True)))


def _as_wanted(graph: Draft, value: Value) -> Value:
    """`value`, or its cast to 16 bits if that is all that needs it."""
    user = graph.sole_user(value)
    is_narrowed = user is not None and user.op == "Cast" and user.outputs[0].dtype in HALVES
    return user.outputs[0] if user and is_narrowed and value.dtype == torch.float32 else value
