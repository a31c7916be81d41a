"""Exports modules, and compares their onnxblock graphs with PyTorch."""

import copy
import io
import warnings

import numpy as np
import onnx
import onnxruntime
import torch
from onnx import numpy_helper

from torch_ort.training import onnxblock


def export(module, inputs, dynamo=False, opset=14, outputs=("output",), dynamic=("batch",), **options):
    """`inputs` maps names to tensors, whose leading axes are dynamic and named by `dynamic`."""
    module, arguments = copy.deepcopy(module), tuple(inputs.values())
    options |= {"input_names": list(inputs), "output_names": list(outputs), "opset_version": opset}
    axes = dict(enumerate(dynamic))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if dynamo:
            shapes = [axes] * len(inputs)
            return torch.onnx.export(
                module, arguments, dynamic_shapes=shapes, verbose=False, **options
            ).model_proto
        file = io.BytesIO()
        options = {"do_constant_folding": False, "training": torch.onnx.TrainingMode.PRESERVE} | options
        torch.onnx.export(
            module, arguments, file, dynamo=False, dynamic_axes=dict.fromkeys(inputs, axes), **options
        )
    return onnx.load_from_string(file.getvalue())


class WithLoss(onnxblock.TrainingModel):
    """Does not call `super().__init__()`, as many subclasses do not."""

    def __init__(self, loss):
        self.loss = loss

    def build(self, *names):
        return self.loss(*names)


def build(model, block, *names):
    with onnxblock.onnx_model(model) as accessor:
        block(*names)
    return accessor


def session(model):
    onnx.checker.check_model(model, full_check=True)
    assert {node.domain for node in model.graph.node} <= {"", "ai.onnx.ml"}
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def names(entries):
    return [entry.name for entry in entries]


def arrays(tensors):
    return {tensor.name: numpy_helper.to_array(tensor).copy() for tensor in tensors}


def run(model, feeds):
    feeds = {name: x.detach().numpy() if torch.is_tensor(x) else x for name, x in feeds.items()}
    return [torch.from_numpy(array) for array in session(model).run(None, feeds)]


def step(model, block, feeds, reset=True, fill=np.nan):
    """The first output, and the gradients by name. Every buffer is full of `fill`."""
    trainable, frozen = block.parameters()
    feeds = arrays(trainable + frozen) | feeds | {"lazy_reset_grad": np.array([reset])}
    suffix = "_grad.accumulation.buffer"
    wrt = [name.removesuffix(suffix) for name in names(model.graph.input) if name.endswith(suffix)]
    feeds |= {name + suffix: torch.full_like(torch.as_tensor(feeds[name]), fill) for name in wrt}
    results = run(model, feeds)
    return results[0], dict(zip(wrt, results[-len(wrt) :], strict=True))


def assert_matches(actual, loss, leaves):
    """`actual` is what `step` returns, and `leaves` maps names to PyTorch's tensors."""
    gradients = torch.autograd.grad(loss.sum(), list(leaves.values()), materialize_grads=True)
    torch.testing.assert_close(actual[0], loss.detach(), rtol=1e-5, atol=1e-7)
    torch.testing.assert_close(actual[1], dict(zip(leaves, gradients, strict=True)), rtol=1e-4, atol=1e-6)


def mlp():
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Linear(6, 8), torch.nn.ReLU(), torch.nn.Linear(8, 4))


def export_mlp(module=None, **options):
    return export(module or mlp(), {"input": torch.randn(2, 6)}, **options)
