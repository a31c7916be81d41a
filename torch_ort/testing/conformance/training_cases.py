"""The suites that are made from module_db and optim_db."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence
from torch.utils._pytree import tree_map

from .case import Case
from .op_cases import gradients
from .values import OnHost, leaves

STEPS = 7  # RAdam changes its rule at the sixth.


def module_samples(info: Any, dtype: torch.dtype) -> list[tuple[Any, torch.dtype, bool]]:
    return [
        (sample, dtype, training)
        for training in ((True, False) if info.train_and_eval_differ else (True,))
        for sample in info.module_inputs_func(
            info, device="cpu", dtype=dtype, requires_grad=True, training=training
        )
        if sample.forward_input is not None
    ]


def modules(info: Any, sample: tuple[Any, torch.dtype, bool], label: str) -> Iterator[Case]:
    inputs, dtype, training = sample
    constructor, call = inputs.constructor_input, inputs.forward_input
    module = info.module_cls(*constructor.args, **constructor.kwargs).to(dtype).train(training)
    if info.is_lazy:  # Parameters are drawn at the first call, and both devices need the same ones.
        module(*call.args, **call.kwargs)
    label = ", ".join(filter(None, [label, inputs.desc, "train" if training else "eval"]))
    yield Case(label, _forward_and_backward, (module, *call.args), call.kwargs)


def _forward_and_backward(module: nn.Module, /, *args: Any, **kwargs: Any) -> dict[str, Any]:
    output = tree_map(
        lambda x: x.data if isinstance(x, PackedSequence) else x,
        module(*args, **kwargs),
        is_leaf=lambda x: isinstance(x, PackedSequence),
    )
    inputs = {**dict(leaves(args, "args")), **dict(leaves(kwargs)), **dict(module.named_parameters())}
    differentiable = any(isinstance(t, Tensor) and t.requires_grad for t in inputs.values())
    return {
        "output": output,
        "grad": gradients(output, inputs) if differentiable else {},
        "buffer": dict(module.named_buffers()),
    }


def optimizer_samples(info: Any, dtype: torch.dtype) -> list[tuple[dict[str, Any], torch.dtype]]:
    forms: list[dict[str, bool]] = [{}]
    if "foreach" in info.supported_impls:
        forms = [{"foreach": False}, {"foreach": True}]
    if "cpu" in info.supports_fused_on:
        forms.append({"fused": True})
    samples = info.optim_inputs_func(device="cpu", dtype=dtype)
    # LBFGS loops within a step too, and each turn is a new graph that is longer than the last.
    limit = {"max_iter": 3} if info.step_requires_closure else {}
    return [(limit | sample.kwargs | form, dtype) for sample in samples for form in forms]


def optimizers(info: Any, sample: tuple[dict[str, Any], torch.dtype], label: str) -> Iterator[Case]:
    options, dtype = sample
    shapes = (3, 4), (5, 2)  # Muon takes only matrices.
    parameters, targets = ([torch.randn(shape, dtype=dtype) for shape in shapes] for _ in range(2))
    # A tensor among the options, such as a learning rate, stays on cpu.
    yield Case(label, partial(_minimize, info), (parameters, targets), {"options": OnHost(options)})


def _minimize(info: Any, start: list[Tensor], targets: list[Tensor], options: dict[str, Any]) -> Any:
    parameters = [nn.Parameter(tensor.clone()) for tensor in start]
    optimizer = info.optim_cls(parameters, **options)

    @torch.no_grad()
    def closure() -> Tensor:
        errors = [parameter - target for parameter, target in zip(parameters, targets, strict=True)]
        for parameter, error in zip(parameters, errors, strict=True):
            parameter.grad = error.to_sparse() if info.only_supports_sparse_grads else error
        return torch.stack([error.abs().square().sum() for error in errors]).sum() / 2

    for _ in range(STEPS):
        optimizer.step(closure)
    # Counters live on cpu or on the device, by form. LBFGS's history has a length that depends on rounding.
    state = [
        {name: t for name, t in optimizer.state[p].items() if isinstance(t, Tensor) and t.shape == p.shape}
        for p in parameters
    ]
    return {"parameter": parameters, "state": state}
