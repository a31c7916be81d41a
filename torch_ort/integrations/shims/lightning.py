"""Lightning: `accelerator="ort"`, and a `Trainer()` that follows a model on ort, under each package name."""

import sys
import warnings
from typing import Any

import torch

from ... import device_module
from ...providers import Device, index_of
from .placement import ort_device_of
from .wrapping import Call, shim


class AcceleratorMethods:
    """An accelerator without its base class, of which each package has its own."""

    def setup_device(self, device: torch.device) -> None:
        device_module.set_device(device)

    def teardown(self) -> None:
        device_module.empty_cache()

    def get_device_stats(self, device: Device) -> dict[str, Any]:
        return device_module.memory_stats(device)

    @staticmethod
    def parse_devices(devices: int | str | list[int]) -> list[int]:
        """A list names the devices, and a number counts them. -1 stands for the default, which is one."""
        return devices if isinstance(devices, list) else list(range(max(int(devices), 1)))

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


def _accelerator_of(base: Any) -> AcceleratorMethods:
    class OrtAccelerator(AcceleratorMethods, base):
        def __reduce__(self) -> tuple[Call, tuple[Any]]:  # pickle cannot find a local class.
            return _accelerator_of, (base,)

    return OrtAccelerator()


def autocasting_ort(plugin: Any) -> Any:
    """For `precision="16-mixed"` Lightning autocasts cuda, which would leave the device in float32."""
    if type(plugin).__name__ == "MixedPrecision" and plugin.device != "ort":
        return type(plugin)(plugin.precision, "ort")
    return plugin


def register_accelerator(init: Call, connector: Any, /, *args: Any, **options: Any) -> None:
    module = sys.modules[type(connector).__module__]
    registry = vars(module).get("AcceleratorRegistry", vars(module).get("ACCELERATOR_REGISTRY"))
    if registry is not None and "ort" not in registry:
        registry.register("ort", type(_accelerator_of(module.Accelerator)), description="ONNX Runtime")
    init(*args, **options)
    connector._ort_options = options


def choose_strategy(choose: Call, connector: Any) -> Any:
    strategy = choose()
    # Lightning pairs an accelerator that it does not know with cpu.
    if isinstance(connector.accelerator, AcceleratorMethods) and not isinstance(strategy, str):
        return type(strategy)(device=connector._parallel_devices[0])
    return strategy


def choose_precision(choose: Call, connector: Any) -> Any:
    return autocasting_ort(choose()) if isinstance(connector.accelerator, AcceleratorMethods) else choose()


def follow_model(run: Call, trainer: Any, /, *args: Any, **kwargs: Any) -> Any:
    device = ort_device_of(args[0] if args else kwargs.get("model"))
    if device and _left_to_choose(connector := trainer._accelerator_connector):
        if _options(connector).get("strategy") == "auto" and not connector.is_distributed:
            options = _options(connector) | {"accelerator": "ort", "devices": [device.index]}
            trainer._accelerator_connector = type(connector)(**options)
        else:
            _warn_of_move(device, connector)
    return run(*args, **kwargs)


def warn_of_move(move: Call, fabric: Any, /, *args: Any, **kwargs: Any) -> Any:
    # It is too late to follow: the program may have put tensors on `fabric.device` already.
    device = ort_device_of(args[0] if args else kwargs.get("model"))
    if device and _left_to_choose(fabric._connector):
        _warn_of_move(device, fabric._connector)
    return move(*args, **kwargs)


def _options(connector: Any) -> dict[str, Any]:
    return getattr(connector, "_ort_options", {})  # Unknown if it was made before the import.


def _left_to_choose(connector: Any) -> bool:
    is_on_ort = isinstance(connector.accelerator, AcceleratorMethods)
    return _options(connector).get("accelerator", "auto") == "auto" and not is_on_ort


def _warn_of_move(device: torch.device, connector: Any) -> None:
    warnings.warn(
        f"Lightning moves this model from {device} to {connector.strategy.root_device}. "
        'To stay on ort, pass `accelerator="ort"` and use one process.',
        stacklevel=4,
    )


def _shim_connector(module: str, connector: str) -> None:
    shim(module, f"{connector}.__init__")(register_accelerator)
    shim(module, f"{connector}._choose_strategy")(choose_strategy)
    shim(module, f"{connector}._check_and_init_precision")(choose_precision)


for package in ("lightning.pytorch", "pytorch_lightning"):
    _shim_connector(f"{package}.trainer.connectors.accelerator_connector", "_AcceleratorConnector")
    runs = ("Trainer.fit", "Trainer.validate", "Trainer.test", "Trainer.predict")
    shim(f"{package}.trainer.trainer", *runs)(follow_model)

for package in ("lightning.fabric", "lightning_fabric"):
    _shim_connector(f"{package}.connector", "_Connector")
    shim(f"{package}.fabric", "Fabric._move_model_to_device")(warn_of_move)
