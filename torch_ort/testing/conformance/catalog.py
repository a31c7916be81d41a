"""Choosing tasks from PyTorch's op_db, module_db and optim_db."""

import difflib
import importlib
import math
import random
from collections.abc import Callable, Iterator, Sequence
from fnmatch import fnmatchcase
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch

from . import op_cases, special_cases, training_cases
from .case import ANY_DTYPE, Case, Task, Tolerance, UsageError


class Suite(NamedTuple):
    database: str
    applies: Callable[[Any, Any], bool]
    samples: Callable[[Any, Any], Any]
    cases: Callable[[Any, Any, str], Iterator[Case]]


def _supports(op: Any, dtype: torch.dtype) -> bool:
    return dtype in op.supported_dtypes("cpu")


def _samples(op: Any, dtype: torch.dtype, requires_grad: bool = False) -> Any:
    return op.sample_inputs("cpu", dtype, requires_grad, set_seed=False)


def _differentiable(op: Any, dtype: torch.dtype) -> bool:
    return (dtype.is_floating_point or dtype.is_complex) and dtype in op.supported_backward_dtypes("cpu")


SUITES = {
    "forward": Suite("op_db", _supports, _samples, op_cases.forward),
    "gradient": Suite("op_db", _differentiable, partial(_samples, requires_grad=True), op_cases.gradient),
    "noncontiguous": Suite("op_db", _supports, _samples, op_cases.noncontiguous),
    "out": Suite("op_db", lambda op, dtype: op.supports_out and _supports(op, dtype), _samples, op_cases.out),
    "inplace": Suite(
        "op_db", lambda op, dtype: op.inplace_variant and _supports(op, dtype), _samples, op_cases.inplace
    ),
    "special": Suite(
        "op_db",
        lambda op, dtype: dtype != torch.bool and _supports(op, dtype),
        _samples,
        special_cases.special,
    ),
    "errors": Suite(
        "op_db",
        lambda op, _: op.error_inputs_func is not None,
        lambda op, _: op.error_inputs("cpu", set_seed=False),
        op_cases.errors,
    ),
    "modules": Suite("module_db", _supports, training_cases.module_samples, training_cases.modules),
    "optimizers": Suite(
        "optim_db",
        lambda info, dtype: dtype.is_floating_point or (dtype.is_complex and info.supports_complex),
        training_cases.optimizer_samples,
        training_cases.optimizers,
    ),
}

_DATABASE_MODULES = {
    "op_db": "common_methods_invocations",
    "module_db": "common_modules",
    "optim_db": "common_optimizers",
}

# The tests of PyTorch's that compare two eager runs. Overrides for compilers or for one GPU do not apply.
_EAGER_TESTS = (
    *(None, "test_compare_cpu", "test_noncontiguous_samples", "test_variant_consistency_eager", "test_out"),
    *("test_forward", "test_cpu_gpu_parity", "test_non_contiguous_tensors"),
)


def select(
    suites: Sequence[str],
    dtypes: Sequence[str],
    patterns: Sequence[str],
    fraction: float,
    seed: int,
    shuffle: bool,
    with_variants: bool = True,
) -> list[Task]:
    databases = {name: _load(name) for name in dict.fromkeys(SUITES[suite].database for suite in suites)}
    chosen = _match({name: info for db in databases.values() for name, info in db.items()}, patterns)
    if not with_variants and chosen.issuperset(patterns):
        chosen = set(patterns)
    tasks = []
    for suite_name in suites:
        suite = SUITES[suite_name]
        for dtype_name in [ANY_DTYPE] if suite_name == "errors" else dtypes:
            dtype = None if dtype_name == ANY_DTYPE else getattr(torch, dtype_name)
            group = [
                Task(
                    name,
                    suite_name,
                    dtype_name,
                    partial(_cases, suite, info, dtype, seed, shuffle),
                    _declared_tolerance(info, dtype),
                )
                for name, info in databases[suite.database].items()
                if name in chosen and suite.applies(info, dtype)
            ]
            draw = random.Random(f"{seed} {suite_name} {dtype_name}")
            picked = draw.sample(group, math.ceil(fraction * len(group)))
            tasks += picked
    if not tasks:
        raise UsageError(f"No chosen entry has samples for {', '.join(suites)} in {', '.join(dtypes)}.")
    # The suites of one entry and dtype share most of their graphs, which are cached if they run together.
    order = [*dtypes[:1], ANY_DTYPE, *dtypes[1:]]
    return sorted(tasks, key=lambda task: (order.index(task.dtype), task.entry))


def _load(database: str) -> dict[str, Any]:
    module: Any = importlib.import_module(f"torch.testing._internal.{_DATABASE_MODULES[database]}")
    # Each call for samples would search the stack, slowly, for a unit test to report them to.
    for name in "common_utils", "opinfo.core":
        searcher: Any = importlib.import_module(f"torch.testing._internal.{name}")
        searcher.extract_test_fn = lambda: None
    if database == "op_db":
        # This wrapper restores the generator after a call, which would hide that a sample is random.
        module.wrapper_set_seed = lambda op, *args, **kwargs: op(*args, **kwargs)
    return {getattr(info, "full_name", info.name): info for info in getattr(module, database)}


def _match(infos: dict[str, Any], patterns: Sequence[str]) -> set[str]:
    chosen = set()
    for pattern in patterns:
        # An op's bare name stands for its variants: `div` for `div.floor_rounding`.
        found = {n for n, info in infos.items() if fnmatchcase(n, pattern) or info.name == pattern}
        if not found:
            near = [n for n in infos if pattern.strip("*").lower() in n.lower()][:8]
            near = near or difflib.get_close_matches(pattern, infos)
            hint = f" Similar names: {', '.join(near)}." if near else ""
            raise UsageError(f"--ops: {pattern!r} matches no entry of the chosen suites.{hint}")
        chosen |= found
    return chosen


def _cases(
    suite: Suite, info: Any, dtype: torch.dtype | None, seed: int, shuffle: bool
) -> Iterator[Iterator[Case]]:
    """A sample's number and values depend on the seed alone, so a failure recurs in a narrower run."""
    _seed(seed)
    samples = list(enumerate(suite.samples(info, dtype)))
    if shuffle:
        random.Random(f"{seed} {info.name}").shuffle(samples)
    for index, sample in samples:
        _seed(seed + index)
        yield suite.cases(info, sample, f"sample {index}")


def _seed(seed: int) -> None:
    torch.default_generator.manual_seed(seed)
    random.seed(seed)
    np.random.seed(seed % 2**32)


def _declared_tolerance(info: Any, dtype: torch.dtype | None) -> Tolerance:
    from torch.testing._internal.common_device_type import precisionOverride, toleranceOverride

    rtol = atol = 0.0
    for item in info.decorators:
        if hasattr(item, "decorators") and not (
            item.active_if
            and item.test_name in _EAGER_TESTS
            and item.device_type in (None, "cpu")
            and (item.dtypes is None or dtype in item.dtypes)
        ):
            continue
        for decorator in getattr(item, "decorators", [item]):
            if isinstance(decorator, toleranceOverride) and dtype in decorator.d:
                rtol, atol = max(rtol, decorator.d[dtype].rtol), max(atol, decorator.d[dtype].atol)
            elif isinstance(decorator, precisionOverride) and dtype in decorator.d:
                atol = max(atol, decorator.d[dtype])
    return Tolerance(rtol, atol)
