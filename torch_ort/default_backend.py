"""Makes `torch.compile` with no backend work on the device, for which Inductor cannot write code."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_leaves


def uses_device(module: torch.fx.GraphModule, example_inputs: Sequence[Any]) -> bool:
    values = [node.meta.get("example_value", node.meta.get("val")) for node in module.graph.nodes]
    tensors = (x for x in tree_leaves([*example_inputs, *values]) if isinstance(x, torch.Tensor))
    return any(x.device.type == "ort" for x in tensors)


def take_graphs_from_inductor() -> None:
    """PyTorch has one default backend for all devices. Graphs of other devices still go to Inductor."""
    inductor = torch._TorchCompileInductorWrapper.__call__

    @functools.wraps(inductor)
    def __call__(
        self: Any, module: torch.fx.GraphModule, example_inputs: Sequence[Any], **settings: Any
    ) -> Any:
        if not uses_device(module, example_inputs):
            return inductor(self, module, example_inputs, **settings)
        from .dynamo import backend

        return backend(module, example_inputs)

    torch._TorchCompileInductorWrapper.__call__ = __call__  # type: ignore[method-assign, assignment]
