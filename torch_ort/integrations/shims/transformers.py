"""transformers: `Trainer` and `pipeline` run where a model on ort is, and leave ort alone otherwise."""

import inspect
from pathlib import Path
from typing import Any

import torch

from ... import device_module
from .accelerate import select
from .placement import ort_device_of
from .wrapping import Call, shim


def follow(args: Any, model: object) -> None:
    """Points the training arguments and accelerate at the model's ort device, or back at their own choice."""
    from accelerate.utils import parse_flag_from_env

    vars(args).update(vars(args).pop("_before_ort", {}))
    device = None if args.use_cpu or parse_flag_from_env("ACCELERATE_USE_CPU") else ort_device_of(model)
    if device and args.device.type != "ort":
        args._before_ort = {"_setup_devices": args.device, "_n_gpu": args.n_gpu}
        args._setup_devices, args._n_gpu = device, 0  # With several GPUs it would use DataParallel.
    if model is not None and args.device.type != "ort" and hasattr(args, "_refusal_off_ort"):
        raise ValueError(args._refusal_off_ort)
    select(args.device)


@shim("transformers.training_args", "TrainingArguments._validate_args")
def defer_refusal_of_bfloat16(validate: Call, args: Any) -> None:
    """Whether bfloat16 will do depends on the model's device, which only the `Trainer` gets to see."""
    use_cpu = args.use_cpu
    try:
        validate()
    except ValueError as refusal:
        args.use_cpu, args._refusal_off_ort = True, str(refusal)
    else:
        return
    try:
        validate()  # `use_cpu` lifts that one check.
    finally:
        args.use_cpu = use_cpu


# accelerate's state is shared, so another `Trainer` may have changed it since the last of these calls.
@shim(
    "transformers.trainer",
    "Trainer.create_accelerator_and_postprocess",
    "Trainer.train",
    "Trainer.evaluate",
    "Trainer.predict",
)
def follow_model(call: Call, trainer: Any, /, *args: Any, **kwargs: Any) -> Any:
    follow(trainer.args, getattr(trainer, "model", None))
    return call(*args, **kwargs)


@shim("transformers.trainer", "Trainer.call_model_init")
def follow_new_model(call: Call, trainer: Any, /, *args: Any, **kwargs: Any) -> Any:
    model = call(*args, **kwargs)
    if hasattr(trainer, "accelerator"):  # sentence-transformers calls this before `Trainer.__init__`.
        before = trainer.args.device
        follow(trainer.args, model)
        if trainer.args.device != before:
            trainer.model = model
            trainer.create_accelerator_and_postprocess()  # Mixed precision was set up for the old device.
    return model


@shim("transformers.trainer", "Trainer._save_rng_state")
def save_random_state(save: Call, trainer: Any, output_dir: str) -> None:
    save(output_dir)
    if trainer.args.device.type == "ort":
        torch.save(device_module.get_rng_state(trainer.args.device), _random_state_file(trainer, output_dir))


@shim("transformers.trainer", "Trainer._load_rng_state")
def load_random_state(load: Call, trainer: Any, checkpoint: str | None) -> None:
    load(checkpoint)
    device = trainer.args.device
    if device.type == "ort" and checkpoint and (file := _random_state_file(trainer, checkpoint)).is_file():
        device_module.set_rng_state(torch.load(file, weights_only=True), device)


def _random_state_file(trainer: Any, checkpoint: str) -> Path:
    return Path(checkpoint, f"ort_rng_state_{trainer.args.process_index}.pth")


@shim("transformers.pipelines.base", "Pipeline.__init__")
def keep_model_in_place(init: Call, pipeline: Any, /, *args: Any, **kwargs: Any) -> None:
    given = inspect.signature(init).bind(*args, **kwargs)
    model, asked = given.arguments.get("model"), given.arguments.get("device")
    device, is_dispatched = ort_device_of(model), getattr(model, "hf_device_map", None) is not None
    if device and asked is None and not is_dispatched:
        given.arguments["device"] = device
    elif device and isinstance(asked, int) and asked >= 0:
        given.arguments["device"] = torch.device("ort", asked)
    init(*given.args, **given.kwargs)
    if device and is_dispatched:  # It refuses a `device` then, and reads an index in the map as cpu.
        pipeline.device = device
