"""Runs a program on a device, and compares each run with what the oracle expects."""

from typing import NamedTuple

import torch_ort
import torch_ort.testing

from .oracle import expectations

PROVIDERS = ("cpu", "test")


class Mismatch(NamedTuple):
    run: int
    result: str | None
    """None if the device raised."""
    what: str

    def __str__(self):
        return f"run {self.run}, {self.result or 'raised'}: {self.what}"


class Outcome(NamedTuple):
    mismatch: Mismatch | None
    was_warm: bool
    """Whether it came to its last stage: fused on the CPU provider, and frozen on others."""


def bind(provider):
    """A device on one of `PROVIDERS`."""
    if provider == "cpu":
        return torch_ort.device()
    torch_ort.register_provider_library("TestExecutionProvider", torch_ort.testing.provider_library_path())
    torch_ort.set_device(1, "TestExecutionProvider", {"quiet": "1"})
    return torch_ort.device(1)


def renewed(device):
    """`device` on a new instance of its provider, which has not yet learnt to wait longer before freezing."""
    ((name, options),) = torch_ort.get_ort_device_provider_info(device).items()
    torch_ort.clear_training_ep_instances()
    torch_ort.set_device(device.index, name, options)
    return device


def compare(program, device, expected=None):
    with torch_ort.capture() as graphs:
        mismatch = _first_mismatch(program(device), expected or expectations(program))
    is_cpu = "CPUExecutionProvider" in torch_ort.get_ort_device_provider_info(device)
    return Outcome(mismatch, any(len(graph.ops) > 1 if is_cpu else graph.frozen for graph in graphs))


def _first_mismatch(steps, expected):
    for run, wanted in enumerate(expected):
        try:
            results = {name: x.cpu() for name, x in next(steps).items()}
        except Exception as error:
            return Mismatch(run, None, f"{type(error).__name__}: {error}")
        for name, x in results.items():
            if what := difference(x, wanted[name]):
                return Mismatch(run, name, what)
    return None


def difference(got, expected):
    """Says how `got` fails to be what is `expected`, if it does."""
    value, slack, either_zero = expected
    if (got.dtype, got.shape) != (value.dtype, value.shape):
        return f"{got.dtype} {list(got.shape)}, not {value.dtype} {list(value.shape)}"
    right = got == value
    if value.is_floating_point():
        if not either_zero:
            right &= got.signbit() == value.signbit()
        right |= got.isnan() & value.isnan()
    if slack is not None:
        right |= slack.isinf() | (slack > 0) & ((got.double() - value.double()).abs() <= slack)
    if right.all():
        return None
    wrong = (~right).nonzero()
    at = tuple(wrong[0].tolist())
    within = f" within {slack[at]:.2g}" if slack is not None and slack[at] else ""
    first = f"at {list(at)} is {got[at].item()}, not {value[at].item()}{within}"
    return f"{len(wrong)} of {value.numel()} elements differ; that {first}"
