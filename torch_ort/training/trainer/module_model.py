"""An `nn.Module` and its loss, run on the device with autograd."""

import copy
import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import onnx
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from .description import ModelDescription
from .export import export_module
from .host_tensors import MoveHostTensors, move_module
from .model import check_frozen, check_inputs, check_loss

LossFunction = Callable[[Any, Tensor], Tensor]


class _WithLoss(nn.Module):
    """Takes the description's inputs in order, and returns its outputs. With no label, it omits the loss."""

    def __init__(self, model: nn.Module, loss_fn: LossFunction | None, description: ModelDescription) -> None:
        super().__init__()
        self.model, self.loss_fn = model, loss_fn
        self.names = description.input_names[: -1 if loss_fn is not None else None]
        self.by_name = _takes_by_name(model, self.names)
        self.loss_position = description.output_names.index(description.loss_name)
        self.count = len(description.outputs) - (loss_fn is not None)

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        named = dict(zip(self.names, inputs, strict=False))
        prediction = self.model(**named) if self.by_name else self.model(*named.values())
        leaves = [prediction] if isinstance(prediction, Tensor) else tree_leaves(prediction)
        outputs = [leaf for leaf in leaves if isinstance(leaf, Tensor)][: self.count]
        if len(outputs) < self.count:
            raise ValueError(
                f"model_desc expects {self.count} tensors of the model, which returns {len(outputs)}."
            )
        if self.loss_fn is not None and len(inputs) > len(named):
            outputs.insert(self.loss_position, self.loss_fn(prediction, inputs[-1]))
        return tuple(outputs)

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        """The model's tensors under their own names, here and in an export; then the loss's parameters."""
        state = self.model.state_dict(*args, **kwargs)
        if isinstance(self.loss_fn, nn.Module):
            state.update(self.loss_fn.named_parameters(kwargs.get("prefix", "") + "loss_fn"))
        return state


class ModuleModel:
    trainable: dict[str, Tensor]

    def __init__(
        self,
        model: nn.Module,
        loss_fn: LossFunction | None,
        description: ModelDescription,
        frozen: Collection[str],
        device: torch.device,
    ) -> None:
        if loss_fn is not None and (not callable(loss_fn) or len(description.inputs) < 2):
            raise ValueError(
                "loss_fn must take (prediction, label), and the label be model_desc's last input."
            )
        model, loss_copy = copy.deepcopy((model, loss_fn if isinstance(loss_fn, nn.Module) else None))
        self._module = _WithLoss(model, loss_fn if loss_copy is None else loss_copy, description)
        self._module.train().zero_grad()
        self._description = description
        tensors = self.tensors()
        check_frozen(frozen, tensors)
        for name in frozen:
            tensors[name].requires_grad_(False)
        self.move(device)
        self._last_inputs: list[Tensor] | None = None
        self._stays_on_device: set[tuple[bool, int]] = set()

    def tensors(self) -> dict[str, Tensor]:
        return {k: t for k, t in self._module.state_dict(keep_vars=True).items() if isinstance(t, Tensor)}

    def move(self, device: torch.device) -> None:
        move_module(self._module, device)
        self._device = device
        first_names = {t: name for name, t in reversed(self.tensors().items())}  # Tied weights have several.
        self.trainable = {first_names[p]: p for p in self._module.parameters() if p.requires_grad}

    def evaluate(self, feeds: Mapping[str, Tensor], fetches: Sequence[str]) -> dict[str, Tensor]:
        with torch.no_grad():
            return self._forward(feeds, fetches, training=False)

    def differentiate(
        self, feeds: Mapping[str, Tensor], fetches: Sequence[str]
    ) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        loss_name = self._description.loss_name
        try:
            with torch.enable_grad():
                outputs = self._forward(feeds, [loss_name], training=True)
                check_loss(loss_name, outputs[loss_name])
                outputs[loss_name].backward()
            return outputs, {name: p.grad for name, p in self.trainable.items() if p.grad is not None}
        finally:
            for parameter in self.trainable.values():
                parameter.grad = None

    def export(self) -> onnx.ModelProto:
        if self._last_inputs is None:
            raise RuntimeError(
                "save_as_onnx traces the model on its last inputs: first run a step with all of them."
            )
        return export_module(self._module, self._last_inputs, self._description)

    def _forward(
        self, feeds: Mapping[str, Tensor], fetches: Sequence[str], training: bool
    ) -> dict[str, Tensor]:
        module, description = self._module, self._description
        needed, names = description.input_names, description.output_names
        if module.loss_fn is not None and description.loss_name not in fetches:
            needed, names = module.names, [name for name in names if name != description.loss_name]
        check_inputs(feeds, needed, fetches)
        inputs = [feeds[name].to(self._device) for name in needed]
        if module.training != training:
            module.train(training)
        # The mode slows every op, so it is dropped for a kind of call that has done without it.
        if (kind := (training, len(inputs))) in self._stays_on_device:
            outputs = module.forward(*inputs)
        else:
            with (mode := MoveHostTensors()):
                outputs = module.forward(*inputs)
            if not mode.was_needed:
                self._stays_on_device.add(kind)
        if len(inputs) == len(description.inputs):
            self._last_inputs = inputs
        return dict(zip(names, outputs, strict=True))


def _takes_by_name(model: nn.Module, names: Sequence[str]) -> bool:
    """False if `forward` knows none of `names`, like that of `nn.Sequential`: then they go in order."""
    signature = inspect.signature(model.forward)
    try:
        signature.bind(**dict.fromkeys(names))
        return True
    except TypeError as error:
        complaint = f"model_desc's inputs {list(names)} do not fit the model's forward{signature}: {error}."
    if any(name in signature.parameters for name in names):
        raise ValueError(complaint)
    try:
        signature.bind(*names)
    except TypeError:
        raise ValueError(complaint) from None
    return False
