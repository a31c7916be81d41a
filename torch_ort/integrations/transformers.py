"""transformers' `Trainer` and `TrainingArguments`, which choose ort by themselves and need no shims."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import torch
import transformers
from accelerate.utils import is_peft_model

from .. import device_module
from . import shims
from .shims.accelerate import select
from .shims.transformers import defer_refusal_of_bfloat16, load_random_state, save_random_state

if not shims.ENABLED:  # The `kernels` package would raise for ort at a pretrained model's `train()`.
    os.environ.setdefault("USE_HUB_KERNELS", "0")


@dataclass
class TrainingArguments(transformers.TrainingArguments):
    """Chooses the current ort device wherever the model is, unless `use_cpu` is set."""

    @cached_property
    def _setup_devices(self) -> torch.device:
        device = super()._setup_devices
        if not self.use_cpu:
            device = torch.device("ort", device_module.current_device())
            self._n_gpu = 0  # Or a machine with several GPUs would get DataParallel.
            select(device)
        return device

    def _validate_args(self) -> None:
        defer_refusal_of_bfloat16(super()._validate_args, self)


class Trainer(transformers.Trainer):
    """Keeps the device's random state in checkpoints, and can read peft's adapters back from them."""

    def _save_rng_state(self, output_dir: str) -> None:
        save_random_state(super()._save_rng_state, self, output_dir)

    def _load_rng_state(self, checkpoint: str | None) -> None:
        load_random_state(super()._load_rng_state, self, checkpoint)

    def _load_from_checkpoint(
        self, resume_from_checkpoint: str, model: torch.nn.Module | None = None
    ) -> None:
        if is_peft_model(self.model):
            self._load_adapters(resume_from_checkpoint)
        else:
            super()._load_from_checkpoint(resume_from_checkpoint, model)

    def _load_best_model(self) -> None:
        if is_peft_model(self.model) and self.state.best_model_checkpoint:
            self._load_adapters(self.state.best_model_checkpoint)
        else:
            super()._load_best_model()

    def _load_adapters(self, checkpoint: str) -> None:
        # Without the shims, peft asks safetensors for "ort", a name that safetensors refuses.
        from peft import load_peft_weights, set_peft_model_state_dict

        model = self.accelerator.unwrap_model(self.model)
        for name in model.peft_config:
            folder = Path(checkpoint, "" if name == "default" else name)
            # peft would take any other path for the name of a model on the hub.
            if not any(folder.glob("adapter_model.*")):
                raise ValueError(f"Can't find the adapter {name!r} in the checkpoint at {checkpoint}")
            set_peft_model_state_dict(model, load_peft_weights(str(folder), device="cpu"), name)
