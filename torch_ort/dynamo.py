"""`torch.compile(model, backend="ort")`, which PyTorch finds through an entry point.

Each region that Dynamo captures is recorded and flushed as a whole, so it is fused when it recurs, as any
flush is, built by the same lowerings as in eager code.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch.fx import GraphModule
from torch.utils._pytree import tree_map_only

from .modes import flush_all


def backend(module: GraphModule, example_inputs: Sequence[Any]) -> Callable[..., Any]:
    tensors = [x for x in example_inputs if isinstance(x, torch.Tensor)]
    if all(x.is_cpu for x in tensors):
        return aot_autograd(fw_compiler=_through_device, bw_compiler=_through_device)(module, example_inputs)

    def run(*inputs: Any) -> Any:
        outputs = module.forward(*inputs)
        flush_all("torch.compile")
        return outputs

    return run


def _through_device(module: GraphModule, example_inputs: Sequence[Any]) -> Callable[[list[Any]], Any]:
    """Runs a functional graph of CPU tensors on the current device, with copies in and out."""
    device = torch.device("ort")
    for node in module.graph.nodes:
        if node.kwargs.get("device") is not None:
            node.update_kwarg("device", device)
        elif node.op == "get_attr" and isinstance(constant := getattr(module, node.target), torch.Tensor):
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
