"""Tells whether a model, or a library's `device` argument, is on ort."""

from itertools import chain

import torch


def names_ort(device: object) -> bool:
    return isinstance(device, str | torch.device) and str(device).partition(":")[0] == "ort"


def ort_device_of(model: object) -> torch.device | None:
    """The device of the model's first tensor on ort, if it has one."""
    tensors = chain(model.parameters(), model.buffers()) if isinstance(model, torch.nn.Module) else []
    return next((tensor.device for tensor in tensors if tensor.device.type == "ort"), None)
