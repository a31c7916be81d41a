"""Checks and small steps that softmax, losses, norms and attention share."""

from collections.abc import Sequence

import torch

from ..lower import Graph, Out, Value, require

_NAMES = {
    torch.float64: "Double",
    torch.float32: "Float",
    torch.float16: "Half",
    torch.bfloat16: "BFloat16",
    torch.int64: "Long",
    torch.int32: "Int",
    torch.int16: "Short",
    torch.int8: "Char",
    torch.uint8: "Byte",
    torch.bool: "Bool",
}


def type_name(dtype: torch.dtype) -> str:
    """`dtype` as PyTorch's kernels name it in errors."""
    return _NAMES.get(dtype, str(dtype))


def require_operands(g: Graph, dtype: torch.dtype, *operands: Value | None) -> None:
    for found in (g.dtype_of(x) for x in operands if x is not None):
        require(found == dtype, f"expected scalar type {type_name(dtype)} but found {type_name(found)}")


def require_same_dtype(g: Graph, first: Value, *others: Value | None) -> None:
    require_operands(g, g.dtype_of(first), *others)


def wanted(mask: Sequence[bool], *gradients: Value | Out) -> list[Value | Out | None]:
    """The `gradients` that a backward op's `output_mask` asks for."""
    return [gradient if flag else None for flag, gradient in zip(mask, gradients, strict=True)]
