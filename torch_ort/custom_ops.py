"""Users' own ops, written as ONNX."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch._library.autograd import Info, make_autograd_impl
from torch._ops import OpOverload
from torch.autograd import forward_ad
from torch.utils._pytree import tree_leaves

from .lower import Out, Value, lowering, require

Function = Callable[..., Any]

_TENSOR_TYPES = ("Tensor", "Optional[Tensor]", "List[Tensor]", "List[Optional[Tensor]]")
_libraries: dict[str, torch.library.Library] = {}
"""An op is undefined again when its library is collected."""


def define_op(
    schema: str, *, backward: Function | None = None, setup_context: Function | None = None, **options: Any
) -> Callable[[Function], OpOverload]:
    """Defines a new PyTorch op on `ort` devices by a function from ONNX values to ONNX values.

        @torch_ort.define_op("mine::softsign(Tensor x) -> Tensor")
        def softsign(g, x):
            return g.op("Softsign", x)

    The decorated name becomes the op, which is also `torch.ops.mine.softsign`. See docs/adding-ops.md.

    Args:
        schema: The op's signature in PyTorch's schema language, with a namespace.
        backward: Gives the gradients, as for `torch.library.register_autograd`. Without it, a backward pass
            through the op raises an error.
        setup_context: Saves what `backward` needs, likewise.
        options: Those of `torch_ort.lower.lowering`, such as `elementwise` and `promote`.
    """
    parsed = torch._C.parse_schema(schema)
    _check_schema(parsed)
    if backward is not None and parsed.is_mutable:
        raise ValueError(f"{parsed.name} overwrites an argument, so it cannot have a backward.")
    if backward is None and setup_context is not None:
        raise ValueError(f"{parsed.name} has a setup_context but no backward.")

    def define(function: Function) -> OpOverload:
        register = functools.partial(lowering, meta=False, **options)
        register()  # Refuses an unknown option before the name is taken.
        namespace, name = parsed.name.split("::")
        if namespace not in _libraries:
            _libraries[namespace] = torch.library.Library(namespace, "FRAGMENT")
        library = _libraries[namespace]
        library.define(schema.partition("::")[2])
        op = getattr(getattr(getattr(torch.ops, namespace), name), parsed.overload_name or "default")
        register(op)(_with_checked_results(parsed, function))
        library.impl(op, _autograd_kernel(op, backward, setup_context), "Autograd", with_keyset=True)
        if parsed.is_mutable:
            library.impl(op, functools.partial(_count_writes, op), "ADInplaceOrView", with_keyset=True)
        return op

    return define


def _check_schema(schema: torch.FunctionSchema) -> None:
    def check(condition: bool, problem: str) -> None:
        require(condition, f"The schema {schema} {problem}.", ValueError)

    tensors = [a for a in schema.arguments if str(a.type) in _TENSOR_TYPES]
    results = [str(r.type) for r in schema.returns]
    check("::" in schema.name, f"needs a namespace, as in mine::{schema.name}")
    check(bool(tensors), "needs a Tensor argument, which chooses the device")
    check(not any(a.kwarg_only for a in tensors), "must not have a keyword-only Tensor")
    check(results == ["List[Tensor]"] or set(results) <= {"Tensor"}, "must return Tensors, or one Tensor[]")
    check(all(not r.alias_info or r.alias_info.is_write for r in schema.returns), "must not return a view")


def _with_checked_results(schema: torch.FunctionSchema, function: Function) -> Function:
    fresh = [str(r.type) for r in schema.returns if not r.alias_info]

    @functools.wraps(function)
    def checked(*arguments: Any) -> Any:
        returned = function(*arguments)
        results = returned if isinstance(returned, list | tuple) else [] if returned is None else [returned]
        if not all(isinstance(r, Value | Out) for r in results) or (
            fresh != ["List[Tensor]"] and len(results) != len(fresh)
        ):
            raise TypeError(
                f"The function of {schema} must return a Value for each new tensor, not {returned}."
            )
        return returned

    return checked


def _autograd_kernel(op: OpOverload, backward: Function | None, setup_context: Function | None) -> Function:
    def missing(*_: Any) -> None:
        raise NotImplementedError(f"{op.name()} has no gradient. Give torch_ort.define_op a backward.")

    differentiable = make_autograd_impl(op, Info(backward or missing, setup_context))
    is_mutable = op._schema.is_mutable

    def kernel(keys: torch.DispatchKeySet, *args: Any, **kwargs: Any) -> Any:
        if forward_ad._current_level >= 0 and any(map(_has_tangent, tree_leaves(args))):
            raise NotImplementedError(f"{op.name()} has no forward-mode derivative.")
        if is_mutable and torch.is_grad_enabled() and torch._C._any_requires_grad(*args):
            raise RuntimeError(
                f"{op.name()} overwrites an argument and has no gradient, but an argument requires one. "
                "Call it under torch.no_grad()."
            )
        return differentiable(keys, *args, **kwargs)

    return kernel


def _has_tangent(x: object) -> bool:
    return isinstance(x, torch.Tensor) and forward_ad.unpack_dual(x).tangent is not None


def _count_writes(op: OpOverload, keys: torch.DispatchKeySet, *args: Any, **kwargs: Any) -> Any:
    """Lets autograd notice that a tensor that it saved has been overwritten."""
    for parameter, argument in zip(op._schema.arguments, args, strict=False):
        if parameter.is_write:
            torch.autograd.graph.increment_version([x for x in tree_leaves(argument) if x is not None])
    return op.redispatch(keys & torch._C._after_ADInplaceOrView_keyset, *args, **kwargs)
