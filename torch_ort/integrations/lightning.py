"""Lightning on the device: `Trainer(strategy=OrtStrategy())`."""

from typing import Any

import torch
from lightning.pytorch.accelerators import Accelerator, AcceleratorRegistry
from lightning.pytorch.plugins import MixedPrecision, Precision
from lightning.pytorch.strategies import SingleDeviceStrategy
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from .. import device_module
from ..providers import Device, index_of


class OrtAccelerator(Accelerator):
    """The accelerator of `OrtStrategy`."""

    def setup_device(self, device: torch.device) -> None:
        # Left to choose a strategy, Lightning takes cpu for any accelerator that it does not know.
        if device.type != "ort":
            raise MisconfigurationException(
                f"Lightning would train on {device}, not on ort. In place of `accelerator`, pass "
                "`strategy=torch_ort.integrations.lightning.OrtStrategy()`."
            )
        device_module.set_device(device)

    def teardown(self) -> None:
        device_module.empty_cache()

    def get_device_stats(self, device: Device) -> dict[str, Any]:
        return device_module.memory_stats(device)

    @staticmethod
    def parse_devices(devices: int | str | list[int]) -> list[int]:
        """A list names the devices, and a number counts them."""
        return devices if isinstance(devices, list) else list(range(int(devices)))

    @staticmethod
    def get_parallel_devices(devices: list[int]) -> list[torch.device]:
        return [torch.device("ort", index_of(index)) for index in devices]

    @staticmethod
    def auto_device_count() -> int:
        return 1

    @staticmethod
    def is_available() -> bool:
        return True

    @staticmethod
    def name() -> str:
        return "ort"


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
        # For `precision="16-mixed"` Lightning autocasts cuda, which would leave the device in float32.
        if type(plugin) is MixedPrecision and plugin.device != "ort":
            plugin = MixedPrecision(plugin.precision, "ort")  # type: ignore[arg-type]
        self._precision_plugin = plugin


AcceleratorRegistry.register("ort", OrtAccelerator, description="ONNX Runtime", override=True)
