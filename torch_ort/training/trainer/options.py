"""The options of `ORTTrainer`."""

import copy
import warnings
from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any, NamedTuple

from ... import _C
from ..optim import _LRScheduler
from ..placement import CUDA, is_device_name


class _Option(NamedTuple):
    default: Any
    wanted: str = ""
    accepts: Callable[[Any], bool] = lambda value: True


def _flag(default: bool = False) -> _Option:
    return _Option(default, "True or False", lambda value: isinstance(value, bool))


def _count(least: int) -> _Option:
    return _Option(least, f"an integer from {least}", lambda value: type(value) is int and value >= least)


def _table() -> _Option:
    return _Option({}, "a dict", lambda value: isinstance(value, Mapping))


def _are_names(value: Any) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(name, str) for name in value)


_SCHEMA: dict[str, Any] = {
    "batch": {"gradient_accumulation_steps": _count(1)},
    "device": {"id": _Option(None, "'cpu', 'cuda[:N]' or 'ort[:N]'", is_device_name), "mem_limit": _count(0)},
    "distributed": {
        "world_rank": _count(0),
        "world_size": _count(1),
        "local_rank": _Option(0, "an integer", lambda value: type(value) is int),
        "data_parallel_size": _count(1),
        "horizontal_parallel_size": _count(1),
        "pipeline_parallel": _table(),
        "allreduce_post_accumulation": _flag(),
        "deepspeed_zero_optimization": {"stage": _count(0)},
        "enable_adasum": _flag(),
    },
    "lr_scheduler": _Option(None, "a scheduler", lambda value: isinstance(value, _LRScheduler | None)),
    "mixed_precision": {"enabled": _flag(), "loss_scaler": _Option(None)},
    "graph_transformer": _table(),
    "utils": {
        "frozen_weights": _Option([], "a list of names", _are_names),
        "grad_norm_clip": _flag(True),
        "invertible_layer_norm_gradient": _flag(),
        "memory_efficient_gradient": _flag(),
        "run_symbolic_shape_infer": _flag(),
    },
    "debug": {"deterministic_compute": _flag(), "check_model_export": _flag(), "graph_save_paths": _table()},
    "_internal_use": _table(),
    "provider_options": _table(),
    "session_options": _Option(None),
}


class ORTTrainerOptions(SimpleNamespace):
    """A nested dict of options, checked, completed with defaults and exposed as attributes."""

    def __init__(self, options: Mapping[str, Any] | None = None) -> None:
        super().__init__(**_complete({} if options is None else options, _SCHEMA, "options"))
        if self.device.id is None:
            self.device.id = "cuda" if CUDA in _C.available_providers() else "cpu"
        if self.mixed_precision.enabled:
            raise NotImplementedError("ORTTrainer has no mixed precision: leave mixed_precision.enabled off.")
        if self.distributed.world_size > 1:
            raise NotImplementedError("ORTTrainer trains in one process: distributed.world_size must be 1.")
        if self.session_options is not None:
            warnings.warn(
                "session_options is ignored: it belongs to Python's onnxruntime module, and torch_ort loads "
                "its own copy of the runtime. Set the threads with torch.set_num_threads.",
                stacklevel=2,
            )


def _complete(given: Any, schema: Mapping[str, Any], where: str) -> dict[str, Any]:
    if not isinstance(given, Mapping):
        raise ValueError(f"{where} must be a dict, not {given!r}.")
    if unknown := [key for key in given if key not in schema]:
        raise ValueError(f"{where} has no {unknown[0]!r}; it has {', '.join(schema)}.")
    complete: dict[str, Any] = {}
    for key, option in schema.items():
        if isinstance(option, dict):
            complete[key] = SimpleNamespace(**_complete(given.get(key, {}), option, f"{where}.{key}"))
            continue
        if key in given and not option.accepts(given[key]):
            raise ValueError(f"{where}.{key} must be {option.wanted}, not {given[key]!r}.")
        value = given.get(key, option.default)
        # A scheduler stays the caller's own, so that its `get_last_lr` follows the run.
        complete[key] = copy.copy(value) if isinstance(value, list | dict) else value
    return complete
