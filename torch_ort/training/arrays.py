"""Copies between NumPy's arrays and PyTorch's tensors, bfloat16 included."""

from typing import Any

import ml_dtypes
import numpy as np
import torch


def to_tensor(array: Any) -> torch.Tensor:
    """A contiguous copy on the CPU."""
    if isinstance(array, torch.Tensor):
        return array.detach().to("cpu", copy=True).contiguous()
    array = np.asarray(array)
    array = np.array(array, array.dtype.newbyteorder("="), order="C")
    if array.dtype == ml_dtypes.bfloat16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def to_array(tensor: torch.Tensor) -> np.ndarray:
    tensor = to_tensor(tensor)
    if tensor.dtype == torch.bfloat16:
        return tensor.view(torch.int16).numpy().view(ml_dtypes.bfloat16)
    return tensor.numpy()
