"""From the name of a device to a provider, and to an index of the `ort` device that is bound to it."""

import re
from collections.abc import Mapping
from typing import Any

import torch

from .. import _C
from ..providers import acquire
from ..targets import target_of

CUDA = "CUDAExecutionProvider"

_NAME = re.compile(r"(cpu|cuda|gpu|ort)(?::(\d+))?")


def is_device_name(device: object) -> bool:
    return isinstance(device, str | torch.device) and _NAME.fullmatch(str(device)) is not None


def parse_device(device: str | torch.device) -> tuple[str, int]:
    """The kind, "cpu", "cuda" or "ort", and the index."""
    match = _NAME.fullmatch(str(device))
    if match is None:
        raise ValueError(f"The device must be 'cpu', 'cuda[:N]', 'gpu[:N]' or 'ort[:N]', not {device!r}.")
    return "cuda" if match[1] == "gpu" else match[1], int(match[2] or 0)


class Placement:
    """Where a front end computes. `options` are the provider's, either bare or under its name."""

    def __init__(self, device: str | torch.device, options: Mapping[str, Any] | None = None) -> None:
        self._kind, self._number = parse_device(device)
        self._options = options or {}
        self._follows_index = False
        self._provider = self._acquire()
        self._device: torch.device | None = None

    @property
    def provider(self) -> _C.Provider:
        """It changes only if the user rebinds the index of an "ort" device."""
        return _C.provider_of(self._number) if self._follows_index else self._provider

    @property
    def device(self) -> torch.device:
        """An `ort` device that runs on `provider`. It changes if the user binds its index to another."""
        if self._device is None or not (self._follows_index or self._serves(self._device.index)):
            self._device = torch.device("ort", self._number if self._follows_index else self._find_index())
        return self._device

    def deliver(self, tensor: torch.Tensor) -> torch.Tensor:
        """`tensor` on the device that the user named. It shares no memory with a weight."""
        if self._kind == "ort":
            return tensor.to(torch.device("ort", self._number), copy=True)
        is_cuda = self._kind == "cuda" and torch.cuda.is_available()
        return tensor.cpu().cuda(self._number) if is_cuda else tensor.cpu()

    def _acquire(self) -> _C.Provider:
        if self._kind == "cpu":
            return _C.cpu_provider()
        if self._kind == "ort":
            bound = _C.provider_of(self._number)
            options = self._options_for(bound.name)
            self._follows_index = not options
            return acquire(bound.name, bound.options | options) if options else bound
        if CUDA not in (available := _C.available_providers()):
            raise RuntimeError(
                f"cuda:{self._number} needs {CUDA}, and this ONNX Runtime has only {', '.join(available)}. "
                "Install onnxruntime-gpu in place of onnxruntime, or use the device 'cpu'."
            )
        return acquire(CUDA, {"device_id": str(self._number)} | self._options_for(CUDA))

    def _options_for(self, provider: str) -> dict[str, str]:
        bare = {key: value for key, value in self._options.items() if not isinstance(value, Mapping)}
        options = bare | dict(self._options.get(provider, {}))
        return {key: str(int(value) if isinstance(value, bool) else value) for key, value in options.items()}

    def _serves(self, index: int) -> bool:
        bound, own = _C.provider_of(index), self._provider
        return bound.name == own.name and (target_of(own).ignores_options or bound.options == own.options)

    def _find_index(self) -> int:
        indices = range(_C.MAX_DEVICES)
        for index in indices:
            if _C.is_bound(index) and self._serves(index):
                return index
        # Users count their own devices from 0.
        for index in reversed(indices):
            if not _C.is_bound(index):
                _C.bind(index, self._provider)
                return index
        raise RuntimeError(
            f"Training on {self._provider.name} needs an index of the ort device, and all {len(indices)} "
            "are bound to other providers. Bind one to it with torch_ort.set_device."
        )
