"""Compiling a model that is on `cpu`. It runs on the current device, with copies in and out at each call."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch.fx import GraphModule
from torch.utils._pytree import tree_map_only


def through_device(module: GraphModule, example_inputs: Sequence[Any]) -> Callable[..., Any]:
    return aot_autograd(fw_compiler=_on_device, bw_compiler=_on_device)(module, example_inputs)


def _on_device(module: GraphModule, example_inputs: Sequence[Any]) -> Callable[[list[Any]], Any]:
    """For a functional graph of CPU tensors."""
    device = torch.device("ort")
    for node in module.graph.nodes:
        if node.kwargs.get("device") is not None:
            node.update_kwarg("device", device)
        elif node.op == "get_attr" and isinstance(constant := getattr(module, node.target), torch.Tensor):
            with unset_fake_temporarily():
                setattr(module, node.target, constant.to(device))
    module.recompile()

    def run(inputs: list[Any]) -> Any:
        outputs = module(*tree_map_only(torch.Tensor, lambda x: _move(x, device), inputs))
        return tree_map_only(torch.Tensor, lambda x: _move(x, torch.device("cpu")), outputs)

    run._boxed_call = True  # type: ignore[attr-defined]
    return run


def _move(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """A copy with the same strides and offset, which the graph's views were traced with."""
    span = zip(tensor.shape, tensor.stride(), strict=True)
    end = (
        tensor.storage_offset() + 1 + sum((size - 1) * stride for size, stride in span)
        if tensor.numel()
        else 0
    )
    flat = tensor.as_strided([end], [1], 0).to(device)
    return flat.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())
