"""Keeps training usable after an error, which surfaces later than on cpu: Python has run on by then."""

import functools
import gc
import itertools
import threading
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch.nn.modules.module import (
    register_module_buffer_registration_hook,
    register_module_parameter_registration_hook,
)
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from . import _C


class _Step(NamedTuple):
    """An optimizer's step that has begun, and how its state was then."""

    optimizer: weakref.ref[Optimizer]
    state_id: int
    entry_count: int


_this_thread = threading.local()
_gradients_are_lost = threading.Event()


def install_hooks() -> None:
    register_module_buffer_registration_hook(_before_replacing)
    register_module_parameter_registration_hook(_before_replacing)
    register_optimizer_step_pre_hook(_before_step)
    register_optimizer_step_post_hook(_after_step)


def forget_lost_gradients() -> None:
    """On cpu the backward pass would not have run. No list of its leaves is kept for so rare a need."""
    _gradients_are_lost.set()  # Even this may run out of memory. The next step then does it.
    for leaf in gc.get_objects():
        if issubclass(type(leaf), torch.Tensor):
            with torch._C.DisableTorchFunction():
                if leaf.is_leaf and _is_lost(leaf.grad):
                    leaf.grad = None
    _gradients_are_lost.clear()


def abandon_step() -> None:
    """Removes the state that this thread's step has begun to make, or has lost. The next one remakes it."""
    step, _this_thread.step = getattr(_this_thread, "step", None), None
    if not step or (optimizer := step.optimizer()) is None or id(optimizer.state) != step.state_id:
        return
    begun = set(itertools.islice(optimizer.state, step.entry_count, None))
    for parameter, entry in list(optimizer.state.items()):
        is_ours = isinstance(parameter, torch.Tensor) and parameter.device.type == "ort"
        if is_ours and (parameter in begun or any(map(_is_lost, entry.values()))):
            del optimizer.state[parameter]


def _is_lost(value: object) -> bool:
    return isinstance(value, torch.Tensor) and _C.is_lost(value)


def _is_idle() -> bool:
    # Under torch.compile the code is only being traced.
    return torch.compiler.is_compiling() or _C.is_bad_fork()


def _before_replacing(module: torch.nn.Module, name: str, new: torch.Tensor | None) -> None:
    """What a module has learned gives way only to a tensor with a value. A cache is not worth that flush."""
    if _is_idle() or not isinstance(new, torch.Tensor) or new.device.type != "ort" or not module.training:
        return
    old = module._parameters.get(name, module._buffers.get(name))
    if old is not None and name not in module._non_persistent_buffers_set:
        _C.require_value(new)


def _raise_what_is_waiting() -> None:
    """A step must not begin after an error: not all that it writes depends on the gradients."""
    for index in range(_C.device_count()):
        _C.flush_own(index, "before an optimizer step")


def _checked(closure: Callable[[], Any]) -> Callable[[], Any]:
    @functools.wraps(closure, updated=())
    def run() -> Any:
        loss = closure()
        _raise_what_is_waiting()
        return loss

    return run


def _before_step(optimizer: Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if _is_idle():
        return None
    _this_thread.step = None
    _raise_what_is_waiting()
    if _gradients_are_lost.is_set():
        forget_lost_gradients()
    _this_thread.step = _Step(weakref.ref(optimizer), id(optimizer.state), len(optimizer.state))
    closure = args[1] if len(args) > 1 else kwargs.get("closure")
    parameters = (p for group in optimizer.param_groups for p in group["params"])
    if not callable(closure) or not any(p.device.type == "ort" for p in parameters):
        return None
    if len(args) > 1:
        return (args[0], _checked(closure), *args[2:]), kwargs
    return args, {**kwargs, "closure": _checked(closure)}


def _after_step(*_: Any) -> None:
    if _is_idle():
        return
    for index in range(_C.device_count()):
        _C.flush_as_one_call(index, "optimizer step")
    _this_thread.step = None
