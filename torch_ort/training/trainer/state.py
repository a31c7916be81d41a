"""A trainer's state as nested dicts of arrays, and the checks that come before any of it is loaded."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from ..arrays import to_array, to_tensor
from ..checkpoint import CheckpointError
from .model import Model
from .optimizer import Optimizer
from .step_info import TrainStepInfo


def read_state(model: Model, optimizer: Optimizer, info: TrainStepInfo) -> dict[str, Any]:
    state = {
        "model": {"full_precision": _arrays(model.tensors())},
        "optimizer": {name: _arrays(tensors) for name, tensors in optimizer.state.items()},
        "trainer_options": {
            "optimizer_name": info.optimizer_config.name,
            "mixed_precision": False,
            "zero_stage": 0,
            "world_rank": 0,
            "world_size": 1,
        },
        "train_step_info": {"optimization_step": info.optimization_step, "step": info.step},
    }
    if optimizer.pending:
        state["accumulation"] = {"steps": optimizer.pending, "gradients": _arrays(optimizer.sums)}
    return state


def write_state(
    state: Mapping[str, Any], strict: bool, model: Model, optimizer: Optimizer, info: TrainStepInfo
) -> None:
    """Loads `state`, which may also be a flat dict of weights. If it raises, nothing has changed."""
    if not isinstance(_table(state, "The state").get("model"), Mapping) and "trainer_options" not in state:
        state = {"model": {"full_precision": state}}
    weights = _table(state.get("model", {}), "model").get("full_precision", {})
    copies = _match(model.tensors(), weights, "model", strict)
    if "optimizer" in state:
        copies += _match_optimizer(state, strict, optimizer, info.optimizer_config.name)
    counters = _table(state.get("train_step_info", {}), "train_step_info")
    counts = {key: _count(counters[key], key) for key in ("optimization_step", "step") if key in counters}
    accumulation = _table(state.get("accumulation", {}), "accumulation")
    pending = _count(accumulation.get("steps", 0), "accumulation/steps")
    given = _table(accumulation.get("gradients", {}), "accumulation/gradients")
    sums = {name: torch.empty_like(weight) for name, weight in model.trainable.items() if name in given}
    copies += _match(sums, given, "accumulation/gradients", strict)

    with torch.no_grad():
        for destination, source in copies:
            destination.copy_(source)
    vars(info).update(counts)
    optimizer.sums, optimizer.pending = sums, pending


def _arrays(tensors: Mapping[str, Tensor]) -> dict[str, Any]:
    return {name: to_array(tensor) for name, tensor in tensors.items()}


def _table(item: Any, where: str) -> Mapping[str, Any]:
    if not isinstance(item, Mapping):
        raise CheckpointError(f"{where} must be a dict, not a {type(item).__name__}.")
    return item


def _count(item: Any, where: str) -> int:
    tensor = _tensor(item, where)
    if tensor.numel() != 1 or tensor.is_floating_point() or tensor < 0:
        raise CheckpointError(f"{where} must be a count, not {item!r}.")
    return int(tensor)


def _tensor(item: Any, where: str) -> Tensor:
    try:
        return to_tensor(item)
    except (TypeError, ValueError):
        raise CheckpointError(f"{where} must hold numbers, but is a {type(item).__name__}.") from None


def _check_keys(own: Mapping[str, Any], given: Mapping[str, Any], where: str) -> None:
    missing, unexpected = [k for k in own if k not in given], [k for k in given if k not in own]
    if missing or unexpected:
        raise CheckpointError(
            f"The state does not fit the {where}. Missing keys: {missing}. Unexpected keys: {unexpected}. "
            "Pass strict=False to load the keys that match."
        )


def _match(own: Mapping[str, Tensor], given: Any, where: str, strict: bool) -> list[tuple[Tensor, Tensor]]:
    """Each of the `own` tensors that `given` has, with its new value."""
    given = _table(given, where)
    if strict:
        _check_keys(own, given, where)
    pairs = []
    for name, tensor in own.items():
        if name in given:
            value = _tensor(given[name], f"{where}/{name}")
            if value.shape != tensor.shape:
                raise CheckpointError(
                    f"{where}/{name} has the shape {list(value.shape)} in the state, "
                    f"but {list(tensor.shape)} in the trainer."
                )
            pairs.append((tensor, value.to(tensor.dtype)))
    return pairs


def _match_optimizer(
    state: Mapping[str, Any], strict: bool, optimizer: Optimizer, own_name: str
) -> list[tuple[Tensor, Tensor]]:
    name = _table(state.get("trainer_options", {}), "trainer_options").get("optimizer_name", own_name)
    if name != own_name:
        raise CheckpointError(
            f"The state is that of {name}, but this trainer has {own_name}. To load only the weights, drop "
            "the key 'optimizer', or save with include_optimizer_states=False."
        )
    given = _table(state["optimizer"], "optimizer")
    if strict:
        _check_keys(optimizer.state, given, "optimizer")
    return [
        pair
        for key, tensors in optimizer.state.items()
        for pair in _match(tensors, given.get(key, {}), f"optimizer/{key}", strict)
    ]
