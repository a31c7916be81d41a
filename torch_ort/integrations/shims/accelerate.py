"""accelerate: the device in its process-wide state, and several processes on ort."""

import os
from typing import Any

import torch

from .wrapping import Call, shim


def select(device: torch.device) -> None:
    """Makes `device` that of every `Accelerator`, where ort is either taken up or left."""
    from accelerate.state import AcceleratorState, DistributedType, PartialState

    state = PartialState()
    if "ort" not in (device.type, state.device.type):
        return
    is_alone = state.distributed_type == DistributedType.NO
    if device.type == "ort" and is_alone and int(os.environ.get("WORLD_SIZE", "1")) > 1:
        # accelerate has no distributed type for ort. That of the CPU is DDP over gloo, which serves.
        PartialState._reset_state()
        state = PartialState(cpu=True)
    state.device = device
    if AcceleratorState._shared_state:
        AcceleratorState._shared_state.update(PartialState._shared_state)


@shim("accelerate.state", "AcceleratorState.__init__")
def join_other_processes(init: Call, state: Any, /, *args: Any, **kwargs: Any) -> None:
    init(*args, **kwargs)
    if state.device.type == "ort":
        select(state.device)
