"""onnxruntime-training as a peer. It clashes with onnxruntime, so it has its own environment."""

import io
import site
import subprocess
import sys
import sysconfig
import tempfile
import venv
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from benchmarks.jobs import Step, Training

_REQUIREMENTS = ["onnxruntime-training-cpu==1.19.2", "onnx==1.16.2", "numpy<2"]
_HOME = Path(__file__).parents[1] / "build" / "onnxruntime-training"


def python() -> str:
    """The environment's interpreter. The first call makes the environment."""
    interpreter = str(_HOME / "bin" / "python")
    if Path(sys.prefix) == _HOME:
        return sys.executable
    # This lends it our PyTorch, behind its own packages. It is written last, so it marks a whole install.
    link = Path(sysconfig.get_path("purelib", "venv", {"base": str(_HOME)})) / "outer.pth"
    if not link.exists():
        venv.create(_HOME, clear=True, with_pip=True)
        command = [interpreter, "-m", "pip", "install", "--disable-pip-version-check", *_REQUIREMENTS]
        pip = subprocess.run(command, capture_output=True, text=True)
        if pip.returncode:
            last_line = pip.stderr.strip().rpartition("\n")[2]
            raise OSError(f"pip could not make the environment: {last_line}")
    link.write_text("\n".join(site.getsitepackages()))
    return interpreter


def make_step(job: Training) -> Step:
    import onnxruntime
    from onnxruntime.training import api

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    # Its threads would otherwise spin against PyTorch's while the batch is prepared.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    with tempfile.TemporaryDirectory() as folder:
        _write_artifacts(job, folder)
        state = api.CheckpointState.load_checkpoint(f"{folder}/checkpoint")
        module = api.Module(f"{folder}/training_model.onnx", state, session_options=options)
        optimizer = api.Optimizer(f"{folder}/optimizer_model.onnx", module)
    optimizer.set_learning_rate(job.lr)
    module.train()

    def step(*batch: Tensor) -> float:
        loss = module(*(tensor.numpy() for tensor in job.prepare(*batch)))
        optimizer.step()
        module.lazy_reset_grad()
        return np.asarray(loss).item()

    return step


def _write_artifacts(job: Training, folder: str) -> None:
    import onnx
    from onnxruntime.training import artifacts

    exported = io.BytesIO()
    inputs = job.prepare(*job.batches[0])[:-1]
    torch.onnx.export(job.model, inputs, exported, dynamo=False, opset_version=17)  # type: ignore[arg-type]
    artifacts.generate_artifacts(
        onnx.load_from_string(exported.getvalue()),
        requires_grad=[name for name, _ in job.model.named_parameters()],
        loss=artifacts.LossType.CrossEntropyLoss,
        optimizer=artifacts.OptimType[job.optimizer.__name__],
        artifact_directory=folder,
    )

    # Its AdamW defaults to another variant and other constants than PyTorch's, and has no option for that.
    pytorch_adamw = {"adam_mode": 0, "epsilon": 1e-8, "weight_decay": 0.01}
    path = f"{folder}/optimizer_model.onnx"
    model = onnx.load(path)
    for node in model.graph.node:
        for attribute in node.attribute:
            if attribute.name in pytorch_adamw:
                attribute.CopyFrom(onnx.helper.make_attribute(attribute.name, pytorch_adamw[attribute.name]))
    onnx.save(model, path)
