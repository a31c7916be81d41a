"""What one step gives, module by module, and how far two devices are apart in it."""

import functools
import math
import numbers
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from .. import device_module
from .calls import Call

_TOLERANCES = {torch.float64: 1e-9, torch.float32: 1e-3, torch.float16: 2e-2, torch.bfloat16: 1e-1}
# A gradient that should be zero, such as that of a bias before a norm, is all rounding.
_LEAST_SHARE_OF_LARGEST_GRADIENT = 1e-2
# The position and the name of the share that each drops.
_DROPOUTS: dict[Callable[..., Any], tuple[int, str]] = {
    **dict.fromkeys([F.dropout, F.dropout1d, F.dropout2d, F.dropout3d, torch.dropout], (1, "p")),
    **dict.fromkeys([F.alpha_dropout, F.feature_alpha_dropout], (1, "p")),
    F.scaled_dot_product_attention: (4, "dropout_p"),
    F.multi_head_attention_forward: (10, "dropout_p"),
}


class Difference(NamedTuple):
    what: str
    module: str | None
    """The name of the module that gave it, as in `named_modules`."""
    error: float
    """The largest, as a share of the largest magnitude on `cpu`. Infinite if no such share describes it."""
    tolerance: float

    @property
    def is_too_large(self) -> bool:
        return self.error > self.tolerance

    def __str__(self) -> str:
        how = f"{self.error:.1e} of its range, where {self.tolerance:.0e} agrees"
        return (
            f"{self.what}: {how if self.error < math.inf else 'other shapes, integers, NaNs or infinities'}"
        )


class _Key(NamedTuple):
    kind: Literal["output", "gradient", "result", "new value"]
    owner: str = ""
    module: str | None = None
    call: int = 1

    def __str__(self) -> str:
        what = f"the {self.kind} of {self.owner}" if self.owner else f"the {self.kind}"
        return f"{what}, call {self.call}" if self.call > 1 else what


def _of_parameter(kind: Literal["gradient", "new value"], name: str) -> _Key:
    return _Key(kind, name, name.rpartition(".")[0])


class Seen(NamedTuple):
    results: dict[_Key, list[torch.Tensor]]
    """In the order of their making."""
    is_random: bool


class _WithoutDropout(TorchFunctionMode):
    """Each device would drop other elements."""

    def __torch_function__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in _DROPOUTS:
            position, name = _DROPOUTS[func]
            if position < len(args):
                args = (*args[:position], 0.0, *args[position + 1 :])
            else:
                kwargs = {**kwargs, name: 0.0}
        return func(*args, **kwargs)


def _tensors_in(value: Any) -> list[torch.Tensor]:
    """Copies of its tensors, arrays and numbers."""
    found = []
    for x in tree_leaves(value):
        if isinstance(x, torch.Tensor) and not x.is_nested:
            found.append(x.detach().to_dense().clone())
        elif isinstance(x, numbers.Number) or (isinstance(x, np.ndarray) and x.dtype.kind in "biufc"):
            found.append(torch.tensor(x))
    return found


def watch(call: Call) -> Seen:
    """Runs a call once. It is left with hooks, so it must be a copy."""
    results: dict[_Key, list[torch.Tensor]] = {}
    calls: Counter[_Key] = Counter()

    def keep(key: _Key, *hooked: Any) -> None:
        calls[key] += 1
        if tensors := _tensors_in(hooked[-1]):
            results[key._replace(call=calls[key])] = tensors

    inner = {child for module in call.modules for child in module.children()}
    roots = [module for module in call.modules if module not in inner]
    trainable = [(name, p) for root in roots for name, p in root.named_parameters() if p.requires_grad]
    for name, module in (named for root in roots for named in root.named_modules()):
        key = _Key("output", f"{name or 'the model'} ({type(module).__name__})", name)
        if not isinstance(module, torch.jit.ScriptModule):
            module.register_forward_hook(functools.partial(keep, key))
        if isinstance(module, torch.nn.RNNBase):
            module.dropout = 0.0
    for name, parameter in trainable:
        parameter.register_hook(functools.partial(keep, _of_parameter("gradient", name)))
    states = device_module.get_rng_state_all()
    with _WithoutDropout(), register_optimizer_step_pre_hook(call.refuse_to_step_originals):
        result = call()
    # A dataclass or a distribution has its numbers in its attributes.
    keep(
        _Key("result"), [x if torch.is_tensor(x) else getattr(x, "__dict__", x) for x in tree_leaves(result)]
    )
    for name, parameter in trainable:
        if calls[_of_parameter("gradient", name)]:
            keep(_of_parameter("new value", name), parameter)
    is_random = not all(map(torch.equal, states, device_module.get_rng_state_all()))
    return Seen({key: [x.cpu() for x in tensors] for key, tensors in results.items()}, is_random)


def differences(expected: Seen, actual: Seen, tolerance: float | None) -> list[Difference]:
    if tolerance is None:
        tolerance = max(_TOLERANCES.get(x.dtype, 0) for xs in expected.results.values() for x in xs)
    gradients = {key: xs[0] for key, xs in expected.results.items() if key.kind == "gradient"}
    floor = _LEAST_SHARE_OF_LARGEST_GRADIENT * max(map(_magnitude, gradients.values()), default=0)
    found = []
    for key in expected.results | actual.results:
        wanted, given = expected.results.get(key, []), actual.results.get(key, [])
        gradient = gradients.get(key._replace(kind="gradient"))
        if key.kind == "new value" and gradient is not None and given:
            # Adam takes a whole step in the direction of a gradient that is only rounding.
            is_sure = gradient.abs() > 2 * tolerance * max(_magnitude(gradient), floor)
            given = [given[0].where(is_sure, wanted[0])]
        errors = [_error(a, b, floor * (key in gradients)) for a, b in zip(wanted, given, strict=False)]
        error = max(errors) if len(wanted) == len(given) else math.inf
        found.append(Difference(str(key), key.module, error, tolerance))
    return found


def _magnitude(x: torch.Tensor) -> float:
    """The lowest float is left out, as it masks a score and says nothing of the others' range."""
    sizes = x.abs()
    sizes = sizes[sizes < torch.finfo(sizes.dtype).max / 2]
    return sizes.max().item() if len(sizes) else 0


def _error(expected: torch.Tensor, actual: torch.Tensor, least_magnitude: float) -> float:
    if expected.shape != actual.shape:
        return math.inf
    is_same = (expected == actual) | (expected.isnan() & actual.isnan())
    if is_same.all():
        return 0
    if not (expected.is_floating_point() or expected.is_complex()):
        return math.inf
    largest = (expected - actual)[~is_same].abs().max().item()
    magnitude = max(_magnitude(expected), least_magnitude)
    return largest / magnitude if magnitude and math.isfinite(largest) else math.inf
