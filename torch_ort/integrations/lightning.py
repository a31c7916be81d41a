"""Lightning on the device: `Trainer(strategy=OrtStrategy())`."""

from typing import Any

import torch
from lightning.pytorch.accelerators import Accelerator, AcceleratorRegistry
from lightning.pytorch.plugins import Precision
from lightning.pytorch.strategies import SingleDeviceStrategy
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from ..providers import Device, index_of
from .shims.lightning import AcceleratorMethods, autocasting_ort


class OrtAccelerator(AcceleratorMethods, Accelerator):
    """The accelerator of `OrtStrategy`."""

    def setup_device(self, device: torch.device) -> None:
        # Without the shims, Lightning takes cpu for any accelerator that it does not know.
        if device.type != "ort":
            raise MisconfigurationException(
                f"Lightning would train on {device}, not on ort. In place of `accelerator`, pass "
                "`strategy=torch_ort.integrations.lightning.OrtStrategy()`."
            )
        super().setup_device(device)


class OrtStrategy(SingleDeviceStrategy):
    """Trains on one ort device, by default the current one."""

    strategy_name = "ort"

    def __init__(self, device: Device = None, **options: Any) -> None:
        super().__init__(torch.device("ort", index_of(device)), OrtAccelerator(), **options)

    @property
    def precision_plugin(self) -> Precision:
        return super().precision_plugin

    @precision_plugin.setter
    def precision_plugin(self, plugin: Precision | None) -> None:
        self._precision_plugin = autocasting_ort(plugin)


AcceleratorRegistry.register("ort", OrtAccelerator, description="ONNX Runtime", override=True)
