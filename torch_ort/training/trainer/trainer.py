"""The public face of the trainer."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from ...device_module import synchronize
from .. import checkpoint
from ..arrays import to_tensor
from ..files import PathLike
from ..large_models import write_model
from ..optim import AdamConfig, LambConfig, SGDConfig, _OptimizerConfig
from ..placement import Placement
from .description import ModelDescription
from .graph_model import GraphModel
from .model import Model
from .module_model import LossFunction, ModuleModel
from .optimizer import Optimizer
from .options import ORTTrainerOptions
from .state import read_state, write_state
from .step_info import TrainStepInfo

_CHECKPOINT_KIND = "ORTTrainer"


class ORTTrainer:
    """Trains a copy of `model` on ONNX Runtime.

    Args:
        model: An `nn.Module`, or an ONNX model that computes its own loss.
        model_desc: `{'inputs': [(name, shape)], 'outputs': [(name, shape[, is_loss])]}`.
        optim_config: One of `optim.SGDConfig`, `optim.AdamConfig` and `optim.LambConfig`.
        loss_fn: `loss_fn(prediction, label)`, for a module. The label is then the last input.
        options: The device, accumulation, clipping, frozen weights and the scheduler.
    """

    def __init__(
        self,
        model: nn.Module | onnx.ModelProto,
        model_desc: Mapping[str, Any],
        optim_config: _OptimizerConfig,
        loss_fn: LossFunction | None = None,
        options: ORTTrainerOptions | None = None,
    ) -> None:
        if not isinstance(optim_config, SGDConfig | AdamConfig | LambConfig):
            raise ValueError(
                f"optim_config must be an SGDConfig, AdamConfig or LambConfig, not {optim_config!r}."
            )
        self.model_desc = ModelDescription(model_desc)
        self.optim_config, self.loss_fn = optim_config, loss_fn
        self.options = options if isinstance(options, ORTTrainerOptions) else ORTTrainerOptions(options)
        self._train_step_info = TrainStepInfo(optim_config)
        self._placement = Placement(self.options.device.id, self.options.provider_options)
        self._device = self._placement.device
        self._model = self._wrap(model)
        clip = self.options.utils.grad_norm_clip
        self._optimizer = Optimizer(optim_config, self._model.trainable, self._model.tensors(), clip)
        self._has_run = self._has_loaded = False

    def train_step(self, *args: Any, **kwargs: Any) -> Any:
        """Runs one batch, and updates the weights unless gradients are still accumulating.

        Returns the outputs from before the update: a list, or one tensor if there is only one.
        """
        feeds, fetches = self._begin(args, kwargs)
        if not self._model.trainable:
            raise RuntimeError("The model has nothing to train: all its weights are frozen.")
        info, scheduler = self._train_step_info, self.options.lr_scheduler
        lr = scheduler._step(info)[0] if scheduler is not None else self.optim_config.lr
        outputs, gradients = self._model.differentiate(feeds, fetches)
        results = self._finish(outputs, fetches)
        with torch.no_grad():
            self._optimizer.accumulate(gradients)
            if self._optimizer.pending >= self.options.batch.gradient_accumulation_steps:
                self._optimizer.update(self._model.trainable, float(lr))
                info.optimization_step += 1
        info.step += 1
        synchronize(self._device)
        return results

    def eval_step(self, *args: Any, **kwargs: Any) -> Any:
        """Like `train_step`, but in evaluation mode, and it changes nothing."""
        feeds, fetches = self._begin(args, kwargs)
        return self._finish(self._model.evaluate(feeds, fetches), fetches)

    def state_dict(self, pytorch_format: bool = False) -> dict[str, Any]:
        """A copy of the state in NumPy arrays or, with `pytorch_format`, of the weights in CPU tensors."""
        if not self._has_run:
            held = "what was loaded" if self._has_loaded else "empty"
            warnings.warn(f"No train_step or eval_step has run yet, so state_dict is {held}.", stacklevel=2)
            if not self._has_loaded:
                return {}
        if pytorch_format:
            return {name: to_tensor(tensor) for name, tensor in self._model.tensors().items()}
        return read_state(self._model, self._optimizer, self._train_step_info)

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True) -> None:
        """Takes either form of `state_dict`. If it raises, the trainer is as it was."""
        write_state(state_dict, strict, self._model, self._optimizer, self._train_step_info)
        self._has_loaded = True

    def save_checkpoint(
        self,
        path: PathLike,
        user_dict: Mapping[Any, Any] | None = None,
        include_optimizer_states: bool = True,
    ) -> None:
        """Writes the state and `user_dict` to one new file. An existing one raises `FileExistsError`."""
        state = read_state(self._model, self._optimizer, self._train_step_info)
        if not include_optimizer_states:
            del state["optimizer"]
            state.pop("accumulation", None)
        checkpoint.save(path, _CHECKPOINT_KIND, state | {"user_dict": user_dict or {}}, overwrite=False)

    def load_checkpoint(self, *paths: PathLike, strict: bool = True) -> dict[Any, Any]:
        """Loads a file of `save_checkpoint`, and returns its `user_dict`."""
        if len(paths) != 1:
            raise NotImplementedError(
                f"load_checkpoint takes one file, not {len(paths)}: there are no shards."
            )
        state = checkpoint.load(paths[0], _CHECKPOINT_KIND)
        user_dict = state.pop("user_dict", {})
        self.load_state_dict(state, strict)
        return user_dict

    def save_as_onnx(self, path: PathLike) -> None:
        """Writes the model and its loss, with the present weights. From 2 GiB, those go to `<path>.data`."""
        write_model(path, self._model.export())

    def _wrap(self, model: nn.Module | onnx.ModelProto) -> Model:
        frozen = self.options.utils.frozen_weights
        if isinstance(model, nn.Module):
            return ModuleModel(model, self.loss_fn, self.model_desc, frozen, self._device)
        if not isinstance(model, onnx.ModelProto):
            raise ValueError(f"model must be a torch.nn.Module or an onnx.ModelProto, not {type(model)}.")
        if self.loss_fn is not None:
            raise ValueError("An ONNX model must compute its own loss: it takes no loss_fn.")
        return GraphModel(
            model, self.model_desc, frozen, self._device, self.options.debug.deterministic_compute
        )

    def _begin(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[dict[str, Tensor], list[str]]:
        """The inputs by name, and the names of the outputs to return."""
        if (device := self._placement.device) != self._device:
            self._model.move(device)
            self._optimizer.move(device)
            self._device = device
        names = self.model_desc.output_names
        fetches = list(self._train_step_info.fetches) or names
        if unknown := [name for name in fetches if name not in names]:
            raise RuntimeError(f"fetches names {unknown}, but model_desc's outputs are {names}.")
        return _name_inputs(self.model_desc.input_names, args, kwargs), fetches

    def _finish(self, outputs: Mapping[str, Tensor], fetches: Sequence[str]) -> Any:
        # A bad batch, such as a label out of range, raises here, before it can reach the weights.
        synchronize(self._device)
        results = [self._placement.deliver(outputs[name].detach()) for name in fetches]
        self._has_run = True
        return results[0] if len(results) == 1 else results


def _name_inputs(names: Sequence[str], args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Tensor]:
    if len(args) == 1 and isinstance(args[0], list | tuple):
        args = args[0]
    if len(args) > len(names):
        raise ValueError(f"Got {len(args)} inputs, but model_desc has only {list(names)}.")
    feeds = dict(zip(names, args, strict=False))
    for name in kwargs:
        if name in feeds or name not in names:
            raise ValueError(f"{name!r} is not among the inputs that are left, {list(names[len(args) :])}.")
    return {name: _as_input(name, value) for name, value in (feeds | dict(kwargs)).items()}


def _as_input(name: str, value: Any) -> Tensor:
    if isinstance(value, np.ndarray):
        return to_tensor(value)
    if not isinstance(value, Tensor):
        raise TypeError(f"The input {name!r} must be a tensor, not a {type(value).__name__}.")
    value = value.detach() if value.requires_grad else value
    return value.cpu() if value.is_cuda else value
