"""transformers' `Trainer` and `TrainingArguments`, for import in place of the originals."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import torch
import transformers
from accelerate.utils import is_peft_model, patch_environment

from .. import device_module


@dataclass
class TrainingArguments(transformers.TrainingArguments):
    """Chooses the current ort device, unless `use_cpu` is set."""

    @cached_property
    def _setup_devices(self) -> torch.device:
        if self.use_cpu:
            return super()._setup_devices
        device = torch.device("ort", device_module.current_device())
        # accelerate has no distributed type for ort. That of the CPU is DDP over gloo, which serves.
        is_distributed = int(os.environ.get("WORLD_SIZE", "1")) > 1
        with patch_environment(accelerate_torch_device=device, accelerate_use_cpu=is_distributed):
            _ = super()._setup_devices
        self._n_gpu = 0  # Or a machine with several GPUs would get DataParallel.
        return device

    def _validate_args(self) -> None:
        # transformers allows bfloat16 on the devices that it knows, and with `use_cpu`.
        use_cpu, self.use_cpu = self.use_cpu, True
        try:
            super()._validate_args()
        finally:
            self.use_cpu = use_cpu


class Trainer(transformers.Trainer):
    """Keeps the device's random state in checkpoints, and can read peft's adapters back from them."""

    def _save_rng_state(self, output_dir: str) -> None:
        super()._save_rng_state(output_dir)
        torch.save(device_module.get_rng_state(), self._rng_file(output_dir))

    def _load_rng_state(self, checkpoint: str | None) -> None:
        super()._load_rng_state(checkpoint)
        if checkpoint is not None and (file := self._rng_file(checkpoint)).is_file():
            device_module.set_rng_state(torch.load(file, weights_only=True))

    def _rng_file(self, checkpoint: str) -> Path:
        return Path(checkpoint, f"ort_rng_state_{self.args.process_index}.pth")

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
        # Left to itself, peft asks safetensors for "ort", a name that safetensors refuses.
        from peft import load_peft_weights, set_peft_model_state_dict

        model = self.accelerator.unwrap_model(self.model)
        for name in model.peft_config:
            folder = Path(checkpoint, "" if name == "default" else name)
            # peft would take any other path for the name of a model on the hub.
            if not any(folder.glob("adapter_model.*")):
                raise ValueError(f"Can't find the adapter {name!r} in the checkpoint at {checkpoint}")
            set_peft_model_state_dict(model, load_peft_weights(str(folder), device="cpu"), name)
