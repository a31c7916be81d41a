"""`torch.amp` with the device filled in, as in `torch.cuda.amp`."""

import functools
from typing import Any

import torch


class autocast(torch.autocast):
    def __init__(
        self, enabled: bool = True, dtype: torch.dtype = torch.float16, cache_enabled: bool = True
    ) -> None:
        super().__init__("ort", dtype=dtype, enabled=enabled, cache_enabled=cache_enabled)


class GradScaler(torch.amp.GradScaler):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__("ort", *args, **kwargs)


custom_fwd = functools.partial(torch.amp.custom_fwd, device_type="ort")
custom_bwd = functools.partial(torch.amp.custom_bwd, device_type="ort")
