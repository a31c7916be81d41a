"""`torch.compile(model, backend="ort")`, which PyTorch finds through an entry point."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import GraphModule
from torch.utils._pytree import tree_leaves

from .host_models import through_device
from .region import Region


def uses_device(module: GraphModule, example_inputs: Sequence[Any]) -> bool:
    values = [node.meta.get("example_value", node.meta.get("val")) for node in module.graph.nodes]
    tensors = (x for x in tree_leaves([*example_inputs, *values]) if isinstance(x, torch.Tensor))
    return any(x.device.type == "ort" for x in tensors)


def backend(module: GraphModule, example_inputs: Sequence[Any], **settings: Any) -> Callable[..., Any]:
    """The `mode` and `options` that libraries pass on are Inductor's, and change nothing here."""
    is_on_cpu = all(x.is_cpu for x in example_inputs if isinstance(x, torch.Tensor))
    if is_on_cpu and not uses_device(module, example_inputs):
        return through_device(module, example_inputs)
    return Region(module, example_inputs).call
