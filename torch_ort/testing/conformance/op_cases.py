"""The suites that are made from an OpInfo's samples."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from .case import Case
from .unspecified import INVARIANTS, TIES
from .values import CPU, Arguments, OnHost, is_dense, leaves, stale, tensors, with_gaps

# Positions of tensor arguments that must be on cpu, as they must for cuda.
HOST_ARGUMENTS = {"tensor_split": 1}


def forward(op: Any, sample: Any, label: str) -> Iterator[Case]:
    args, kwargs = [sample.input, *sample.args], dict(sample.kwargs)
    if (position := HOST_ARGUMENTS.get(op.name, len(args))) < len(args):
        args[position] = OnHost(args[position])
    if op.is_factory_function or not tensors((args, kwargs)):
        kwargs["device"] = kwargs.get("device") or "cpu"
    yield Case(label, op.op, tuple(args), kwargs, invariants=INVARIANTS.get(op.name))


def gradient(op: Any, sample: Any, label: str) -> Iterator[Case]:
    def function(*args: Any, **kwargs: Any) -> Any:
        inputs = {**dict(leaves(args, "args")), **dict(leaves(kwargs))}
        return {"grad": gradients(sample.output_process_fn_grad(op.op(*args, **kwargs)), inputs)}

    for case in forward(op, sample, label):
        if op.name in TIES:  # The gradient goes to whichever of the equal elements was picked.
            case = replace(case, args=(_without_ties(case.args[0]), *case.args[1:]))
        yield replace(case, function=function, invariants=None)


def noncontiguous(op: Any, sample: Any, label: str) -> Iterator[Case]:
    for case in forward(op, sample, label):
        for name, layout, rank in ("with gaps", with_gaps, 1), ("transposed", _transposed, 2):
            if any(t.dim() >= rank for t in tensors((case.args, case.kwargs))):
                args, kwargs = tree_map_only(Tensor, layout, (case.args, case.kwargs))
                yield replace(case, label=f"{label}, {name}", args=args, kwargs=kwargs)


def out(op: Any, sample: Any, label: str) -> Iterator[Case]:
    layouts: dict[str, Callable[[Tensor], Tensor]] = {
        "out of the right size": stale,
        "out with gaps": lambda t: with_gaps(stale(t)),
        "empty out": lambda t: t.new_empty(0),
    }
    for case in forward(op, sample, label):
        arguments = Arguments(case, CPU)
        try:
            result = case.function(*arguments.args, **arguments.kwargs)
        except Exception:  # Without cpu's result there is no shape to give `out`.
            continue
        parts = [result] if isinstance(result, Tensor) else result
        if not isinstance(parts, Sequence) or not all(map(is_dense, parts)):
            continue
        for name, layout in layouts.items():
            target = layout(result) if isinstance(result, Tensor) else tuple(map(layout, result))
            yield replace(case, label=f"{label}, {name}", kwargs={**case.kwargs, "out": target})


def inplace(op: Any, sample: Any, label: str) -> Iterator[Case]:
    for case in forward(op, sample, label):
        yield replace(case, function=op.inplace_variant)


def errors(op: Any, error_input: Any, label: str) -> Iterator[Case]:
    for case in forward(op, error_input.sample_input, label):
        yield replace(case, raises=True, invariants=None)


def gradients(result: Any, inputs: dict[str, Any]) -> dict[str, Tensor]:
    """Backpropagates the same pseudo-random cotangents, whatever the device and precision."""
    outputs = [t for t in tensors(result) if t.requires_grad]
    inputs = {name: t for name, t in inputs.items() if isinstance(t, Tensor) and t.requires_grad}
    cotangents = map(partial(_cotangent, torch.Generator().manual_seed(0)), outputs)
    found = torch.autograd.grad(outputs, list(inputs.values()), list(cotangents), materialize_grads=True)
    return dict(zip(inputs, found, strict=True))


def _cotangent(generator: torch.Generator, output: Tensor) -> Tensor:
    # Odd multiples of 1/64 are never zero, and exact in every floating-point type.
    real, imaginary = (torch.randint(-64, 64, (2, *output.shape), generator=generator) * 2 + 1) / 64
    values = torch.complex(real, imaginary) if output.is_complex() else real
    return values.to(output.dtype, copy=True).to(output.device)


def _without_ties(tensor: Tensor) -> Tensor:
    if tensor.unique().numel() == tensor.numel():
        return tensor
    # Neighbouring bit patterns are distinct numbers, even in a type that cannot count as far.
    bits = getattr(torch, f"int{8 * tensor.element_size()}")
    start = torch.tensor(2.0**-10, dtype=tensor.dtype).view(bits)
    distinct = (start + torch.randperm(tensor.numel()).to(bits)).view(tensor.dtype)
    return distinct.view(tensor.shape).requires_grad_()


def _transposed(tensor: Tensor) -> Tensor:
    """Dense, with the second dimension innermost (channels last), or the first for a matrix."""
    if not is_dense(tensor) or tensor.dim() < 2:
        return tensor
    dim = 1 if tensor.dim() > 2 else 0
    return tensor.movedim(dim, -1).contiguous().movedim(-1, dim)
