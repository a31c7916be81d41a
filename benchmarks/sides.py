"""The columns of the table. To add one, decorate a function that turns a job into its step."""

import functools
import json
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from benchmarks import ort_training_peer
from benchmarks.jobs import Job, Step, Training
from benchmarks.workloads import Workload

BASELINE = "cpu"
# They run only the MLPs, so the report gives them a table of their own.
TRAINING_APIS = ("trainer", "trainer_onnx", "onnxblock", "gradient_optimizer", "ort_training")

Maker = Callable[[Any], Step]


@dataclass(frozen=True)
class Side:
    name: str
    title: str
    make: Maker
    applies: Callable[[Workload], bool] = lambda workload: True
    peer: bool = False  # Rests on another project: if it fails, that is reported and the run still passes.
    immediate: bool = False
    python: Callable[[], str] = lambda: sys.executable

    def environment(self, workload: Workload) -> dict[str, str]:
        """The variables to set before the step is made."""
        immediate = self.immediate or "unread" in workload.traits
        return {"TORCH_ORT_IMMEDIATE": "1"} if immediate else {}


SIDES: dict[str, Side] = {}


def side(title: str, **fields: Any) -> Callable[[Maker], Maker]:
    """Registers a side under its function's name."""

    def register(make: Maker) -> Maker:
        SIDES[make.__name__] = Side(make.__name__, title, make, **fields)
        return make

    return register


def having(trait: str) -> Callable[[Workload], bool]:
    return lambda workload: trait in workload.traits


def lacking(trait: str) -> Callable[[Workload], bool]:
    return lambda workload: trait not in workload.traits


@side("cpu")
def cpu(job: Job) -> Step:
    return job.eager("cpu")


# Each side imports what it alone needs, so that no other side's memory or threads show it.


@side("ort")
def ort(job: Job) -> Step:
    import torch_ort

    return job.eager(str(torch_ort.device()))


@side('ort, "high"', applies=having("convolutional"))
def ort_high(job: Job) -> Step:
    torch.set_float32_matmul_precision("high")
    return ort(job)


@side("ort, compiled", applies=lacking("unread"))
def ort_compiled(job: Job) -> Step:
    job.compile(functools.partial(torch.compile, backend="ort"))
    return ort(job)


@side("ort, immediate", applies=lacking("unread"), immediate=True)
def ort_immediate(job: Job) -> Step:
    return ort(job)


def _openvino_build() -> str | None:
    """The plugin offers only Intel CPUs. On others, `make bench` names a runtime that has it built in."""
    is_intel = "GenuineIntel" in Path("/proc/cpuinfo").read_text()
    return None if is_intel else os.environ.get("OPENVINO_RUNTIME")


def _bind(provider: str) -> None:
    os.environ["TORCH_ORT_CACHE"] = "0"  # The first steps are to show what compiling costs.
    if provider == "openvino" and (runtime := _openvino_build()):
        os.environ["TORCH_ORT_LIBRARY"] = runtime
    import torch_ort

    torch_ort.set_device(0, provider)


@side("ort on OpenVINO", peer=True)
def ort_openvino(job: Job) -> Step:
    _bind("openvino")
    return ort(job)


@side("ort on OpenVINO, compiled", applies=having("exportable"), peer=True)
def ort_openvino_compiled(job: Job) -> Step:
    _bind("openvino")
    return ort_compiled(job)


@side("ort on CUDA", applies=lambda workload: torch.cuda.is_available(), peer=True)
def ort_cuda(job: Job) -> Step:
    _bind("cuda")
    return ort(job)


@side("cuda", applies=lambda workload: torch.cuda.is_available(), peer=True)
def cuda(job: Job) -> Step:
    torch.backends.cudnn.allow_tf32 = False  # As on the ort device.
    return job.eager("cuda")


@side("Inductor", applies=lacking("unread"), peer=True)
def inductor(job: Job) -> Step:
    from torch._inductor import config

    config.freezing = not job.trains
    job.compile(functools.partial(torch.compile, dynamic=True if job.varying_axes() else None))
    return job.eager("cpu")


@side("fused AdamW", applies=having("adamw"), peer=True)
def fused_adamw(job: Training) -> Step:
    return job.eager("cpu", fused=True)


@side("InferenceSession", applies=having("exportable"), peer=True)
def session(job: Job) -> Step:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    return _session_step(onnxruntime.InferenceSession(_exported(job), options, ["CPUExecutionProvider"]))


@side("InferenceSession on OpenVINO", applies=having("exportable"), peer=True)
def session_openvino(job: Job) -> Step:
    if runtime := _openvino_build():
        sys.path.insert(0, str(Path(runtime).parents[2]))
    import onnxruntime
    import onnxruntime_ep_openvino as plugin

    name, options, providers = plugin.get_ep_name(), onnxruntime.SessionOptions(), None
    # As Intel advises: OpenVINO's own optimizers do better on the graph as it was exported.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    in_float32 = {"load_config": json.dumps({"CPU": {"INFERENCE_PRECISION_HINT": "f32"}})}
    if runtime:
        providers = [(name, in_float32)]
    else:
        onnxruntime.register_execution_provider_library(name, plugin.get_library_path())
        devices = [device for device in onnxruntime.get_ep_devices() if device.ep_name == name]
        options.add_provider_for_devices(devices[:1], in_float32)
    return _session_step(onnxruntime.InferenceSession(_exported(job), options, providers))


def _exported(job: Job) -> bytes:
    dynamic = dict.fromkeys(job.varying_axes(), torch.export.Dim.DYNAMIC)
    example = job.batches[0]
    program = torch.onnx.export(job.model.eval(), example, dynamic_shapes=[dynamic for _ in example])
    assert program is not None
    return program.model_proto.SerializeToString()


def _session_step(runner: Any) -> Step:
    names = [value.name for value in runner.get_inputs()]

    def step(*inputs: Tensor) -> Any:
        return runner.run(None, {name: tensor.numpy() for name, tensor in zip(names, inputs, strict=True)})[0]

    return step


@side("ORTTrainer, module", applies=having("mlp"))
def trainer(job: Training) -> Step:
    from benchmarks import front_ends

    return front_ends.trainer_step(job, as_onnx=False)


@side("ORTTrainer, ONNX", applies=having("mlp"))
def trainer_onnx(job: Training) -> Step:
    from benchmarks import front_ends

    return front_ends.trainer_step(job, as_onnx=True)


@side("onnxblock", applies=having("mlp"))
def onnxblock(job: Training) -> Step:
    from benchmarks import front_ends

    return front_ends.onnxblock_step(job)


@side("OrtGradientOptimizer", applies=lambda workload: having("mlp")(workload) and lacking("adamw")(workload))
def gradient_optimizer(job: Training) -> Step:
    from benchmarks import front_ends

    return front_ends.gradient_optimizer_step(job)


@side("onnxruntime-training", applies=having("mlp"), peer=True, python=ort_training_peer.python)
def ort_training(job: Training) -> Step:
    return ort_training_peer.make_step(job)
