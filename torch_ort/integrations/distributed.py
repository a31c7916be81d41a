"""Makes gloo the device's backend in `torch.distributed`. The extension carries tensors to and from it."""

import torch.distributed as dist


def register() -> None:
    # `register_backend` would list gloo as a custom backend, for every device.
    if dist.is_available() and dist.is_gloo_available():
        dist.Backend.default_device_backend_map.setdefault("ort", dist.Backend.GLOO)
        dist.Backend.backend_capability[dist.Backend.GLOO].append("ort")
