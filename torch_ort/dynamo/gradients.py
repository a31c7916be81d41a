"""A region as a node or a few of autograd's graph, with tapes for both passes.

The graph that autograd builds in one call is kept without its saved tensors, which become further outputs of
the forward tape. Given those of any other call, it is that call's backward pass, and is taped in turn. So
both passes are the very ops of the eager code.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd import Function
from torch.autograd.graph import GradientEdge, get_gradient_edge, saved_tensors_hooks

from .. import _C
from .nodes import Group, group_outputs
from .tapes import Shelf, Taped, record


def needs_gradient(x: object) -> bool:
    return isinstance(x, Tensor) and x.requires_grad and torch.is_grad_enabled()


def suits_tapes(inputs: Sequence[Any], outputs: Sequence[Any]) -> bool:
    """Whether a `Differentiable` can stand for the eager call that gave these `outputs`."""
    tensors = [y for y in outputs if isinstance(y, Tensor)]
    if not torch.is_grad_enabled() or not all(map(_C.is_taped, tensors)):
        return False
    storages = {y.untyped_storage() for y in tensors}
    if len(storages) < len(tensors) or any(x.untyped_storage() in storages for x in inputs if _C.is_taped(x)):
        return False
    return group_outputs(inputs, outputs) is not None


class _SavedTensors:
    """Hooks that leave autograd with numbers, which stand for the tensors of the call in hand."""

    def __init__(self) -> None:
        self.tensors: Sequence[Tensor] = ()
        self.are_all_numbered = True
        self._seen: list[tuple[Tensor, int]] = []
        self._changed: set[int] = set()

    def pack(self, tensor: Tensor) -> int | Tensor:
        if not _C.is_taped(tensor):
            is_number = tensor.is_cpu and not tensor.dim()
            self.are_all_numbered &= is_number
            return tensor.detach().clone() if is_number else tensor.detach()
        self._seen.append((tensor.detach(), tensor._version))
        return len(self._seen) - 1

    def take(self) -> list[Tensor]:
        seen, self._seen = self._seen, []
        self._changed = {i for i, (tensor, version) in enumerate(seen) if tensor._version != version}
        return [tensor for tensor, _ in seen]

    def unpack(self, packed: int | Tensor) -> Tensor:
        if isinstance(packed, Tensor):
            return packed
        if packed in self._changed:
            raise RuntimeError(
                "one of the variables needed for gradient computation has been modified by an inplace "
                f"operation: a tensor of size {list(self.tensors[packed].shape)} in a compiled function"
            )
        return self.tensors[packed]


class _Pass(NamedTuple):
    """A backward pass through a kept graph. An output that needs no gradient has no root."""

    hooks: _SavedTensors
    roots: Sequence[GradientEdge | None]
    leaves: Sequence[GradientEdge]
    stops: Sequence[GradientEdge]
    """The leaves that are inside the graph, and whose gradients another pass takes further."""

    def run(self, saved: Sequence[Tensor], grads: Sequence[Tensor | None], **options: bool) -> Sequence[Any]:
        pairs = [
            (root, grad) for root, grad in zip(self.roots, grads, strict=True) if root and grad is not None
        ]
        if not pairs:
            return [None] * len(self.leaves)
        roots, seeds = zip(*pairs, strict=True)
        self.hooks.tensors = saved
        blocks = [stop.node.register_prehook(lambda grads: (None,) * len(grads)) for stop in self.stops]
        try:
            return torch.autograd.grad(
                roots, self.leaves, seeds, retain_graph=True, allow_unused=True, **options
            )
        finally:
            self.hooks.tensors = ()
            for block in blocks:
                block.remove()

    def run_with_graph(self, saved: Sequence[Tensor], grads: Sequence[Tensor | None]) -> Sequence[Any]:
        """For `create_graph`, in the node whose inputs the leaves stand for."""
        given = [grad for grad in grads if grad is not None]
        return _Gradients.apply((self, saved, grads), *_C.stand_ins_for_next_edges(), *given)


def _edges_of(values: Sequence[Any]) -> list[GradientEdge | None]:
    return [get_gradient_edge(y) if isinstance(y, Tensor) and y.requires_grad else None for y in values]


def _detached(values: Sequence[Any]) -> list[Any]:
    return [y.detach() if isinstance(y, Tensor) else y for y in values]


def _as_outputs(ctx: Any, values: Sequence[Any], roots: Sequence[GradientEdge | None]) -> tuple[Any, ...]:
    ctx.set_materialize_grads(False)
    if None in roots:
        ctx.mark_non_differentiable(
            *(y for y, root in zip(values, roots, strict=True) if isinstance(y, Tensor) and not root)
        )
    return tuple(values)


class _StandIns(Function):
    """Where a kept graph ends. A leaf would keep its memory."""

    @staticmethod
    def forward(ctx: Any, anchor: Tensor, tensors: Sequence[Tensor]) -> tuple[Tensor, ...]:
        return tuple(_detached(tensors))

    @classmethod
    def of(cls, tensors: Sequence[Tensor]) -> Sequence[Tensor]:
        return cls.apply(torch.empty(0, device="cpu", requires_grad=True), tensors)


class _Gradients(Function):
    """A backward pass that can be differentiated in turn. It has no tape."""

    @staticmethod
    def forward(
        ctx: Any, call: tuple[_Pass, Sequence[Tensor], Sequence[Tensor | None]], *_: Tensor
    ) -> tuple[Any, ...]:
        first, ctx.saved, grads = call
        with torch.enable_grad():
            seeds = _StandIns.of([grad for grad in grads if grad is not None])
            rest = iter(seeds)
            results = first.run(
                ctx.saved, [grad if grad is None else next(rest) for grad in grads], create_graph=True
            )
            ctx.second = _Pass(
                first.hooks, _edges_of(results), [*first.leaves, *map(get_gradient_edge, seeds)], first.stops
            )
        return _as_outputs(ctx, _detached(results), ctx.second.roots)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Any, ...]:
        run = ctx.second.run_with_graph if torch.is_grad_enabled() else ctx.second.run
        return None, *run(ctx.saved, grads)


class _Region(Function):
    @staticmethod
    def forward(
        ctx: Any, call: tuple[_Backward, Sequence[Tensor], Sequence[Tensor]], *_: Tensor
    ) -> tuple[Tensor, ...]:
        ctx.part, outputs, saved = call
        ctx.save_for_backward(*saved)
        ctx.set_materialize_grads(False)
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Any, ...]:
        run = ctx.part.untaped.run_with_graph if torch.is_grad_enabled() else ctx.part.gradients
        return None, *run(ctx.saved_tensors, grads)


class Differentiable:
    """Calls of a region with one description, some of whose inputs need a gradient."""

    def __init__(
        self, forward: Taped | None, parts: Sequence[_Backward], trainable: Sequence[int], output_count: int
    ) -> None:
        self._forward, self._parts, self._trainable, self._output_count = (
            forward,
            parts,
            trainable,
            output_count,
        )

    @classmethod
    def learn(
        cls, function: Callable[..., Sequence[Any]], arguments: Sequence[Any], inputs: Sequence[Any]
    ) -> tuple[Sequence[Any], Differentiable | None]:
        """The outputs of a call, and what can make further ones, if anything."""
        trainable = [i for i, x in enumerate(arguments) if needs_gradient(x)]
        stand_ins = dict(zip(trainable, _StandIns.of([arguments[i] for i in trainable]), strict=True))
        leaves = [*map(get_gradient_edge, stand_ins.values())]
        hooks, parts, roots = _SavedTensors(), [], []

        def forward() -> list[Any]:
            with saved_tensors_hooks(hooks.pack, hooks.unpack):
                outputs = function(*(stand_ins.get(i, x) for i, x in enumerate(arguments)))
            roots.extend(_edges_of(outputs))
            whole = Group([i for i, root in enumerate(roots) if root])
            for group in group_outputs([*stand_ins.values()], outputs) or [whole]:
                own, stops = ([get_gradient_edge(outputs[i]) for i in places] for places in group)
                parts.append(_Backward(group, _Pass(hooks, own, leaves + stops, stops)))
            return _detached(outputs) + hooks.take()

        results, taped = record(forward, inputs)
        region = cls(taped, parts, trainable, len(roots))
        return region._attach(results, inputs), region if taped and hooks.are_all_numbered else None

    def __len__(self) -> int:
        """About how many records it comes to hold."""
        return 3 * len(self._forward or ())

    def __call__(self, inputs: Sequence[Any]) -> Sequence[Any]:
        assert self._forward is not None
        return self._attach(self._forward(inputs), inputs)

    def _attach(self, results: Sequence[Any], inputs: Sequence[Any]) -> Sequence[Any]:
        outputs, saved = list(results[: self._output_count]), results[self._output_count :]
        trainable = [inputs[i] for i in self._trainable]
        for part in self._parts:
            own, below = ([outputs[i] for i in places] for places in part.group)
            for i, y in zip(
                part.group.own, _Region.apply((part, own, saved), *trainable, *below), strict=True
            ):
                outputs[i] = y
        return outputs


class _Backward:
    """The backward pass of one node, and its tapes."""

    def __init__(self, group: Group, untaped: _Pass) -> None:
        self.group, self.untaped = group, untaped
        self._tapes: Shelf[Taped | tuple[()]] = Shelf()

    def gradients(self, saved: Sequence[Tensor], grads: Sequence[Tensor | None]) -> Sequence[Any]:
        inputs = [*saved, *grads]
        key = _C.describe_inputs(inputs)
        known = () if key is None else self._tapes.get(key)
        if isinstance(known, Taped):
            return known(inputs)
        if key is None or known is not None:
            return self.untaped.run(saved, grads)
        gradients, taped = record(lambda: self.untaped.run(saved, grads), inputs)
        self._tapes.put(key, taped or ())
        return gradients
