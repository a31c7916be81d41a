"""Ops to put before and after a case in its graph.

Each inverts a sign or every bit, which the host can undo exactly and no optimizer can drop.
"""

import torch
from torch import Tensor

from .values import upload

_DTYPES = {
    *(torch.float32, torch.float64, torch.float16, torch.bfloat16),
    *(torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8, torch.bool),
}


def can_invert(tensor: Tensor) -> bool:
    return tensor.dtype in _DTYPES and tensor.numel() > 0 and not tensor.is_neg()


def invert(tensor: Tensor) -> Tensor:
    if tensor.is_cpu and tensor.dtype == torch.bfloat16 and not tensor.requires_grad:
        return (tensor.view(torch.int16) ^ -0x8000).view(tensor.dtype)  # `-` loses the sign of a NaN.
    return -tensor if tensor.is_floating_point() else ~tensor


def upload_through_op(tensor: Tensor, device: torch.device) -> Tensor:
    """The upload is dead by the flush, and so is never frozen."""
    return invert(invert(tensor).to(device)) if can_invert(tensor) else upload(tensor, device)
