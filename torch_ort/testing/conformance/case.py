"""The units of a run: a task is one entry in one suite and dtype, and has samples, which give cases."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path
from typing import Any, NamedTuple

import torch

from .. import STAGES

ALONE, FUSED, FROZEN = STAGES
CPU_PROVIDER = "CPUExecutionProvider"
SUITES = (
    "forward",
    "gradient",
    "noncontiguous",
    "out",
    "inplace",
    "special",
    "errors",
    "modules",
    "optimizers",
)
DEFAULT_SUITES = ("forward", "special")
PRECISIONS = ("float16", "bfloat16")
DTYPES = (
    *("float32", "float64", "float16", "bfloat16"),
    *("int64", "int32", "int16", "int8", "uint8", "bool", "complex64"),
)
ANY_DTYPE = "any"  # Error inputs choose their own dtypes.
AND = " and "  # Joins the labels of cases that run in one graph.


class Tolerance(NamedTuple):
    rtol: float = 0.0
    atol: float = 0.0


@dataclass(frozen=True)
class Accuracy:
    """What the user asks for in place of the usual tolerance."""

    precision: str | None = None
    rtol: float | None = None
    atol: float | None = None

    @property
    def dtype(self) -> torch.dtype | None:
        return getattr(torch, self.precision) if self.precision else None

    def __str__(self) -> str:
        return " ".join(f"--{name} {value}" for name, value in vars(self).items() if value is not None)


class Special(Enum):
    """How the op treats a case's special values, which decides how much of its result is defined."""

    ELEMENTWISE = auto()
    MIXING = auto()


@dataclass(frozen=True)
class Case:
    """One call, `function(*args, **kwargs)`, with its arguments as they are on cpu."""

    label: str
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    raises: bool = False
    """Whether the exception is what is compared."""
    invariants: Callable[["Case", Any], Any] | None = None
    """Maps a result that may validly differ from cpu's to values that may not."""
    special: Special | None = None
    unfused: Callable[..., Any] | None = None
    """`function` as cpu computes it on a processor with no fused multiply-add."""


@dataclass(frozen=True)
class Task:
    entry: str
    suite: str
    dtype: str
    samples: Callable[[], Iterable[Iterable[Case]]]
    """The cases of each sample."""
    tolerance: Tolerance = field(default_factory=Tolerance)
    """What the entry itself declares. It applies where it exceeds the default for a dtype."""


@dataclass(frozen=True)
class Settings:
    save: Path
    provider: str = CPU_PROVIDER
    library: str | None = None
    options: Mapping[str, str] = field(default_factory=dict)
    samples: int | None = None
    repeat: int = 1
    threads: int = 1
    timeout: float = 120
    verbose: bool = False
    jobs: int = 1
    last_stage: str = FROZEN
    seed: int = 0
    case: str | None = None
    """The label of the only case to run."""
    accuracy: Accuracy = Accuracy()
    log: str | None = None


class Setup(NamedTuple):
    """The provider as a worker has bound it."""

    provider: str
    library: str | None
    given_options: dict[str, str]
    options: dict[str, str]
    """With the defaults that torch_ort adds."""
    versions: dict[str, str]


class UsageError(Exception):
    """The run cannot start as asked."""
