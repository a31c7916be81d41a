"""The steps of `torch_ort.training`, for a job that trains a classifier of one input."""

import io
import itertools
from collections.abc import Callable

import numpy as np
import onnx
import onnxruntime
import torch
import torch.nn.functional as F
from onnx import numpy_helper
from torch import Tensor

from benchmarks.jobs import Step, Training
from torch_ort.training import (
    LearningRateSGD,
    OrtGradientOptimizer,
    ORTTrainer,
    ORTTrainerOptions,
    onnxblock,
    optim,
)

# PyTorch's defaults for AdamW.
_EPSILON, _DECAY = 1e-8, 0.01

Arrays = list[np.ndarray]


def trainer_step(job: Training, as_onnx: bool) -> Step:
    is_sgd = job.optimizer is torch.optim.SGD
    config = (
        optim.SGDConfig(lr=job.lr)
        if is_sgd
        else optim.AdamConfig(lr=job.lr, lambda_coef=_DECAY, epsilon=_EPSILON)
    )
    description = {
        "inputs": [("x", ["batch", "width"]), ("labels", ["batch"])],
        "outputs": [("loss", [], True)],
    }
    options = ORTTrainerOptions({"device": {"id": "cpu"}, "utils": {"grad_norm_clip": False}})
    model, loss_fn = (_export_with_loss(job, "mean"), None) if as_onnx else (job.model, F.cross_entropy)
    trainer = ORTTrainer(model, description, config, loss_fn, options)
    return lambda *batch: trainer.train_step(*job.prepare(*batch)).item()


def gradient_optimizer_step(job: Training) -> Step:
    """`fit` draws its own batches, so this times what it calls for each."""
    names = [name for name, _ in job.model.named_parameters()]
    rate = LearningRateSGD(job.lr, learning_rate="constant")
    optimizer = OrtGradientOptimizer(
        _export_with_loss(job, "sum"), names, max_iter=0, learning_rate=rate, warm_start=True
    )
    descent = optimizer.fit(*job.prepare(*job.batches[0])).train_session_

    def step(*batch: Tensor) -> float:
        x, labels = job.prepare(*batch)
        return descent.step({"x": x, "labels": labels}, job.lr / len(x)) / len(x)

    return step


def onnxblock_step(job: Training) -> Step:
    """The graphs run in stock sessions, on NumPy arrays."""

    class WithLoss(onnxblock.TrainingModel):
        def build(self, scores: str) -> str:
            return onnxblock.loss.CrossEntropyLoss()(scores)

    model, block = _export(job), WithLoss()
    with onnxblock.onnx_model(model):
        block("scores")
    session = _stock_session(model)
    names = [tensor.name for tensor in block.parameters()[0]]
    weights = [numpy_helper.to_array(tensor).copy() for tensor in block.parameters()[0]]
    update = _sgd(job.lr) if job.optimizer is torch.optim.SGD else _adamw(job.lr, block, weights)
    feeds = {
        f"{name}_grad.accumulation.buffer": np.zeros_like(w) for name, w in zip(names, weights, strict=True)
    }
    feeds["lazy_reset_grad"] = np.array([True])

    def step(*batch: Tensor) -> float:
        x, labels = job.prepare(*batch)
        feeds.update(zip(names, weights, strict=True), x=x.numpy(), labels=labels.int().numpy())
        loss, *gradients = session.run(None, feeds)
        weights[:] = update(weights, gradients)
        return loss.item()

    return step


def _sgd(lr: float) -> Callable[[Arrays, Arrays], Arrays]:
    """onnxblock has no SGD block, so its users write this."""

    def update(weights: Arrays, gradients: Arrays) -> Arrays:
        for weight, gradient in zip(weights, gradients, strict=True):
            gradient *= lr
            weight -= gradient
        return weights

    return update


def _adamw(lr: float, block: onnxblock.TrainingModel, weights: Arrays) -> Callable[[Arrays, Arrays], Arrays]:
    with onnxblock.onnx_model() as accessor:
        onnxblock.optim.AdamW(eps=_EPSILON, weight_decay=_DECAY)(block.parameters())
    session = _stock_session(accessor.model)
    names = [value.name for value in session.get_inputs()]
    moments = [[np.zeros_like(weight) for weight in weights]] * 2
    rate, counts = np.array([lr], np.float32), itertools.count(1)

    def update(weights: Arrays, gradients: Arrays) -> Arrays:
        inputs = (rate, np.array([next(counts)]), weights, *moments, *gradients)
        _, weights, *moments[:] = session.run(None, dict(zip(names, inputs, strict=True)))
        return weights

    return update


def _stock_session(model: onnx.ModelProto) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    # Each session has threads of its own, which would otherwise spin against the other's and PyTorch's.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )


def _export(job: Training) -> onnx.ModelProto:
    file = io.BytesIO()
    torch.onnx.export(
        job.model,
        job.prepare(*job.batches[0])[:-1],
        file,  # type: ignore[arg-type]
        dynamo=False,
        opset_version=17,
        input_names=["x"],
        output_names=["scores"],
        dynamic_axes={"x": {0: "batch"}, "scores": {0: "batch"}},
    )
    return onnx.load_from_string(file.getvalue())


def _export_with_loss(job: Training, reduction: str) -> onnx.ModelProto:
    model, helper = _export(job), onnx.helper
    graph = model.graph
    graph.node.append(
        helper.make_node("SoftmaxCrossEntropyLoss", ["scores", "labels"], ["loss"], reduction=reduction)
    )
    graph.input.append(helper.make_tensor_value_info("labels", onnx.TensorProto.INT64, ["batch"]))
    graph.output.insert(0, helper.make_tensor_value_info("loss", onnx.TensorProto.FLOAT, []))
    return model
