"""Whether a captured graph has effects that no tape would hold."""

import torch
from torch._ops import HigherOrderOperator, OpOverload, OpOverloadPacket
from torch.fx import GraphModule, Node

from ..lower.registry import LOWERINGS

_METHODS = frozenset(
    {"backward", "register_hook", "retain_grad", "requires_grad_", "detach_", "set_", "setattr"}
)
_MODULES = (
    "torch.autograd",
    "torch._dynamo",
    "torch._functorch",
    "torch._C._functorch",
    "torch.random",
    "torch_ort",
)


def only_computes(module: GraphModule) -> bool:
    """What shows when it runs, such as a read by the host, is left to `tapes.record`."""
    return not any(map(_has_effects, module.graph.nodes))


def _has_effects(node: Node) -> bool:
    target = node.target
    if node.op not in ("call_function", "call_method"):
        return node.op == "call_module"
    if isinstance(target, OpOverloadPacket):
        return any(_is_opaque(getattr(target, name)) for name in target.overloads())
    if isinstance(target, OpOverload):
        return _is_opaque(target)
    if isinstance(target, HigherOrderOperator) or getattr(target, "__name__", target) in _METHODS:
        return True
    return (getattr(target, "__module__", None) or "").startswith(_MODULES)


def _is_opaque(op: OpOverload) -> bool:
    """A custom op that is a Python function may do something else at each call."""
    if op.namespace in ("aten", "prims") or any(lowering.op is op for lowering in LOWERINGS):
        return False
    return not op.has_kernel_for_dispatch_key(torch.DispatchKey.CompositeImplicitAutograd)
