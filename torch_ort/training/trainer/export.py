"""Exports a module that trains on the device."""

import copy
import tempfile
import warnings
from collections.abc import Sequence

import onnx
import torch
from torch import Tensor, nn

from .description import ModelDescription
from .host_tensors import move_module

_OPSET = 17


def export_module(
    module: nn.Module, inputs: Sequence[Tensor], description: ModelDescription
) -> onnx.ModelProto:
    """`module` in evaluation mode. The initializers keep the names of its `state_dict`."""
    # A tensor that a forward pass left in an attribute is part of a graph, which `deepcopy` refuses.
    held = (x for part in module.modules() for x in vars(part).values() if isinstance(x, Tensor))
    module = copy.deepcopy(module, {id(x): x.detach() for x in held}).eval()
    move_module(module, "cpu")
    dynamic = {
        port.name: {axis: size for axis, size in enumerate(port.shape) if isinstance(size, str)}
        for port in (*description.inputs, *description.outputs)
    }
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        file = f"{folder}/model.onnx"  # Above 2 GiB, the exporter needs a folder for the weights.
        # The tracing exporter takes the control flow that models written for this API have, and needs no
        # further package.
        warnings.simplefilter("ignore", DeprecationWarning)
        torch.onnx.export(
            module,
            tuple(tensor.cpu() for tensor in inputs),
            file,
            dynamo=False,
            opset_version=_OPSET,
            input_names=description.input_names,
            output_names=description.output_names,
            dynamic_axes=dynamic,
            # Either of these would rename weights: folding them, or merging equal ones that are not inputs.
            do_constant_folding=False,
            keep_initializers_as_inputs=True,
        )
        model = onnx.load(file)
    weights = {tensor.name for tensor in model.graph.initializer}
    data = [value for value in model.graph.input if value.name not in weights]
    del model.graph.input[:]
    model.graph.input.extend(data)
    return model
