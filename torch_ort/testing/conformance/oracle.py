"""What cpu does with a case, and how another device's outcome differs from that."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from numbers import Number
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from .case import Accuracy, Case, Special, Tolerance
from .compare import Mismatch, Strictness, Zeros, same_bits, value_mismatch
from .neighbours import can_invert, invert
from .precision import TRIALS, Leeway, jittered, operands_of, with_values
from .values import CPU, Arguments, is_dense, leaves, mapped, with_gaps


class Form(NamedTuple):
    """All that is compared of a tensor but its values."""

    dtype: torch.dtype
    shape: torch.Size
    layout: torch.layout
    requires_grad: bool
    device: torch.device
    shares: str


@dataclass
class _Inverted:
    tensor: Tensor

    @classmethod
    def of(cls, value: Any) -> Any:
        return cls(invert(value.detach())) if is_dense(value) and can_invert(value) else value


class Outcome:
    """A call's result and the memory of its arguments afterwards.

    With `through_op`, only another op reads the result, which is then a value inside the graph.
    """

    def __init__(self, case: Case, arguments: Arguments, result: Any, through_op: bool = False) -> None:
        self._case = case
        self._through_op = through_op
        self._storages = arguments.storages
        self.forms = {path: _form(leaf, self._storages) for path, leaf in leaves(result, "result")}
        self._result = mapped(_Inverted.of, result) if through_op else result

    @cached_property
    def result(self) -> Any:
        return mapped(_read, self._result)

    @cached_property
    def storages(self) -> list[Tensor]:
        return [_read(storage) for storage in self._storages]

    def read(self) -> Self:
        """Brings everything to the host now."""
        _ = self.result, self.storages
        return self

    def as_computed(self, path: str, value: Tensor) -> Tensor | None:
        """`value` as a graph would have given it in place of the one at `path`, if that can be said."""
        if self._case.invariants:
            return None
        return (
            invert(value) if self._through_op and path.startswith("result") and can_invert(value) else value
        )

    @cached_property
    def values(self) -> dict[str, Any]:
        """Everything whose value is compared, by name."""
        invariants = self._case.invariants
        values = dict(leaves(invariants(self._case, self.result) if invariants else self.result, "result"))
        return values | {_storage_name(index): storage for index, storage in enumerate(self.storages)}


class Oracle:
    def __init__(self, case: Case, tolerance: Tolerance, accuracy: Accuracy | None = None) -> None:
        self._case = case
        self._accuracy = accuracy if accuracy != Accuracy() else None
        self._tolerance = tolerance
        self.error: Exception | None = None
        arguments = Arguments(case, CPU)
        before = [storage.clone() for storage in arguments.storages]
        self.storage_count = len(before)
        generator_state = torch.get_rng_state()
        try:
            result = case.function(*arguments.args, **arguments.kwargs)
        except Exception as error:
            self.error = error
        else:
            self.expected = Outcome(case, arguments, result)
        self._drew_numbers = not torch.equal(generator_state, torch.get_rng_state())
        self._unchanged = {
            _storage_name(index): same_bits(old, new)
            for index, (old, new) in enumerate(zip(before, arguments.storages, strict=True))
        }

    @property
    def objection(self) -> str | None:
        """Why cpu has no answer to compare with, if it has none."""
        if self._case.raises:
            return None if self.error else "cpu raises no error"
        if self.error:
            return f"cpu raises {headline(self.error)}"
        return "Draws random numbers" if self._drew_numbers else None

    def mismatch(self, actual: Outcome, device: torch.device) -> Mismatch | None:
        """The worst difference: one that no number measures, or else the largest."""
        if problem := self._form_mismatch(actual, device):
            return Mismatch(problem)
        found = self._value_mismatches(actual)
        return max(found, key=lambda m: torch.inf if m.error is None else m.error, default=None)

    @property
    def computed(self) -> dict[str, Tensor]:
        """cpu's results, and the memory that it wrote."""
        values = {} if self.error else self.expected.values
        return {path: v for path, v in values.items() if is_dense(v) and not self._unchanged.get(path)}

    def strictest(self) -> Strictness | None:
        """The closest that any result is compared, if the case has special values."""
        found = [self._strictness(path, value) for path, value in self.computed.items()]
        return max(filter(None, found), key=lambda strictness: strictness.zeros, default=None)

    def _form_mismatch(self, actual: Outcome, device: torch.device) -> str | None:
        if list(actual.forms) != list(self.expected.forms):
            return f"returned {list(actual.forms)}; cpu returns {list(self.expected.forms)}"
        for path, want in self.expected.forms.items():
            got = actual.forms[path]
            if not (isinstance(got, Form) and isinstance(want, Form)):
                if got is not want:
                    names = [form.__name__ if isinstance(form, type) else "Tensor" for form in (got, want)]
                    return f"{path} is a {names[0]}; on cpu it is a {names[1]}"
                continue
            for name in "dtype", "shape", "layout", "requires_grad":
                if getattr(got, name) != getattr(want, name):
                    return f"{path} has {name} {getattr(got, name)}; on cpu it has {getattr(want, name)}"
            if got.device != (device if want.device == CPU else want.device):
                return f"{path} is on {got.device}, not on {device}"
            if got.shares != want.shares:
                return f"{path} shares {got.shares}; on cpu it shares {want.shares}"
        return None

    def _value_mismatches(self, actual: Outcome) -> Iterator[Mismatch]:
        for path, want in self.expected.values.items():
            got = actual.values[path]
            unchanged = self._unchanged.get(path)
            if unchanged is False and self._case.invariants:
                continue  # This is `out`, which was compared as the result.
            if isinstance(want, Number) and not isinstance(want, int):
                got, want = (torch.tensor(number, dtype=torch.complex128) for number in (got, want))
            if not isinstance(want, Tensor):
                problem = None if got == want else Mismatch(f"got {got!r}, cpu {want!r}")
            elif unchanged:
                problem = value_mismatch(got, want, None)
                path += ", which cpu leaves unchanged"
            else:
                reference = partial(self._reference, path)
                special, leeway = self._strictness(path, want), self._leeway(path)
                problem = value_mismatch(got, want, self._tolerance, reference, special, leeway)
            if problem:
                yield Mismatch(f"{path}: {problem}", problem.error)

    def _strictness(self, path: str, want: Tensor) -> Strictness | None:
        if self._case.special is None:
            return None
        if self._case.special == Special.ELEMENTWISE:
            zeros = Zeros.SAME
        elif self._case.invariants:  # 0 and -0 are a tie.
            zeros = Zeros.EXACT
        else:
            zeros = Zeros.NEGATIVE if self._is_moved(want) else Zeros.EXACT
        return Strictness(zeros, partial(self._other_answers, path), self._case.special == Special.MIXING)

    def _leeway(self, path: str) -> Leeway | None:
        def trials() -> list[Tensor]:
            return [value for trial in self._trials if isinstance(value := trial.get(path), Tensor)]

        return Leeway(self._accuracy, operands_of(self._case), trials) if self._accuracy else None

    @cached_property
    def _trials(self) -> list[dict[str, Any]]:
        assert self._accuracy and self._accuracy.dtype
        changes = [partial(jittered, precision=self._accuracy.dtype, trial=trial) for trial in range(TRIALS)]
        return [_values_on_cpu(with_values(self._case, change)) for change in changes]

    def _is_moved(self, result: Tensor) -> bool:
        """Whether a result holds a -0, and besides zeros only copies of the arguments' elements."""
        if not result.is_floating_point() or not (result.signbit() & (result == 0)).any():
            return False
        sources = [s for s in self.expected.storages if s.dtype == result.dtype]
        elements = result[result.isfinite() & (result != 0)]
        return bool(sources and len(elements) and torch.isin(elements, torch.cat(sources)).all())

    def _other_answers(self, path: str) -> list[Tensor]:
        routes = [self._without_vectors, self._unfused] if path.startswith("result") else []
        return [value for route in routes if isinstance(value := route.get(path), Tensor)]

    @cached_property
    def _unfused(self) -> dict[str, Any]:
        return _values_on_cpu(replace(self._case, function=self._case.unfused)) if self._case.unfused else {}

    @cached_property
    def _without_vectors(self) -> dict[str, Any]:
        """Gaps between elements send cpu's kernels down their scalar loops."""
        args, kwargs = tree_map_only(Tensor, with_gaps, (self._case.args, self._case.kwargs))
        return _values_on_cpu(replace(self._case, args=args, kwargs=kwargs))

    def _reference(self, path: str) -> Tensor | None:
        value = self._in_double_precision.get(path)
        return value if isinstance(value, Tensor) else None

    @cached_property
    def _in_double_precision(self) -> dict[str, Any]:
        default = torch.get_default_dtype()
        torch.set_default_dtype(torch.float64)
        try:
            return _values_on_cpu(self._case, widen=True)
        finally:
            torch.set_default_dtype(default)


def _values_on_cpu(case: Case, widen: bool = False) -> dict[str, Any]:
    try:
        arguments = Arguments(case, CPU, widen)
        return Outcome(case, arguments, case.function(*arguments.args, **arguments.kwargs)).values
    except Exception:  # Not every call has another form. The plain tolerance then decides.
        return {}


def headline(error: BaseException) -> str:
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line}"


def _storage_name(index: int) -> str:
    return f"the memory of tensor argument {index}"


def _form(value: Any, storages: list[Tensor]) -> Form | type:
    if not isinstance(value, Tensor):
        return type(value)
    shares = _aliased(value, storages)
    return Form(value.dtype, value.shape, value.layout, value.requires_grad, value.device, shares)


def _aliased(tensor: Tensor, storages: list[Tensor]) -> str:
    for index, storage in enumerate(storages if is_dense(tensor) else ()):
        if torch._C._is_alias_of(tensor, storage):  # type: ignore[attr-defined]
            return _storage_name(index)
    return "no argument's memory"


def _read(value: Any) -> Any:
    if isinstance(value, _Inverted):
        return invert(value.tensor.cpu())
    return (
        value.detach().cpu().to_dense().resolve_conj().resolve_neg() if isinstance(value, Tensor) else value
    )
