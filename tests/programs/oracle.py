"""Runs a program on `cpu`, and works out for each element how far another right answer may lie from it.

That distance is the element's slack. It is 0 unless something was rounded in a way that IEEE 754 leaves open,
and infinite where C++ or PyTorch define no result. None stands for a slack of 0 throughout.
"""

import contextlib
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode

aten = torch.ops.aten

# Ops that add up products, each with a bound on the number of terms in one element of its result.
_SUMS = {
    **dict.fromkeys(["mm", "bmm", "mv", "dot"], lambda y, a, *_: a.shape[-1]),
    **dict.fromkeys(["addmm", "addmv"], lambda y, c, a, *_: a.shape[-1]),
    **dict.fromkeys(["sum", "mean"], lambda y, x, *_: x.numel() // y.numel()),
    **dict.fromkeys(["addcmul", "avg_pool2d", "native_batch_norm"], lambda *_: 9),
    "cumsum": lambda y, x, dim: x.shape[dim] if x.dim() else 1,
    "convolution": lambda y, x, weight, *_: x.shape[1] * weight[0, 0].numel(),
}
_AVERAGES = {"mean", "avg_pool2d"}
_APPROXIMATED = {"exp", "log", "sqrt", "tanh", "sigmoid", "_softmax"}
# These pick among the elements of their first operand, and so among its slacks.
_SELECTIONS = {"flip", "roll", "repeat", "tril", "index_select", "amax", "max_pool2d_with_indices"}
_CONTRACTIONS = {"relu", "clamp", "hardtanh", "abs", "neg", "clone"}
# Which of 0 and -0 these give differs even between the vector and scalar loops of `cpu`.
_EITHER_ZERO = {
    *_SUMS,
    "relu",
    "clamp",
    "hardtanh",
    "maximum",
    "minimum",
    "amax",
    "amin",
    "max_pool2d_with_indices",
}
# Constants that are folded into a filter lengthen its elements by a few bits.
_EXACT_BITS = {torch.float64: 48, torch.float32: 20, torch.float16: 11, torch.bfloat16: 8}


class Expected(NamedTuple):
    value: torch.Tensor
    slack: torch.Tensor | None
    either_zero: bool
    """Whether 0 and -0 may stand for each other."""


@contextlib.contextmanager
def plain_convolutions():
    """NNPACK would round as Winograd's algorithm does, and oneDNN compile a kernel for each new shape."""
    with torch.backends.nnpack.flags(False), torch.backends.mkldnn.flags(enabled=False, allow_tf32=None):
        yield


def expectations(program):
    """For each run of `program`, what is expected of each result."""
    oracle, runs = _Oracle(), []
    steps = program("cpu")
    with plain_convolutions():
        while True:
            with oracle:
                results = next(steps, None)
            if results is None:
                return runs
            runs.append({name: _copied(oracle.read(x)) for name, x in results.items()})


def _copied(expected):
    return Expected(*(x.clone() if isinstance(x, torch.Tensor) else x for x in expected))


@dataclass
class _Shadow:
    """The slacks of a whole storage, as elements of the dtype last written, so that views share them."""

    storage: torch.UntypedStorage
    dtype: torch.dtype
    slack: torch.Tensor | None = None
    either_zero: bool = False

    def has_known_bits(self):
        values = torch.empty(0, dtype=self.dtype).set_(self.storage)
        is_open = self.dtype.is_floating_point and (values.isnan() | (values == 0) & self.either_zero).any()
        return not is_open and (self.slack is None or not self.slack.any())

    def filled(self, slack):
        return torch.full([self.storage.nbytes() // self.dtype.itemsize], slack, dtype=torch.float64)

    def retyped(self, dtype):
        if dtype == self.dtype:
            return self
        shadow = _Shadow(self.storage, dtype)
        shadow.slack = None if self.has_known_bits() else shadow.filled(math.inf)
        return shadow

    def under(self, x):
        return None if self.slack is None else self.slack.as_strided(x.shape, x.stride(), x.storage_offset())


class _Oracle(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self._shadows = {}

    @classmethod
    def _should_skip_dynamo(cls):
        return False  # Skipping it would import it, which takes seconds.

    def _shadow(self, x):
        storage = x.untyped_storage()
        shadow = self._shadows.get(storage)
        return shadow.retyped(x.dtype) if shadow else _Shadow(storage, x.dtype)

    def read(self, x):
        shadow = self._shadow(x)
        slack = shadow.under(x)
        return Expected(x, slack if slack is not None and slack.any() else None, shadow.either_zero)

    def _write(self, x, slack, either_zero):
        shadow = self._shadows[x.untyped_storage()] = self._shadow(x)
        shadow.either_zero |= either_zero and x.is_floating_point()
        if slack is not None and shadow.slack is None:
            shadow.slack = shadow.filled(0)
        if shadow.slack is not None:
            shadow.under(x)[...] = 0 if slack is None else slack.nan_to_num(math.inf, math.inf)

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        name, kwargs = op.overloadpacket.__name__.rstrip("_"), kwargs or {}
        if op.is_view or name == "_unsafe_view":
            return op(*args, **kwargs)
        # What is overwritten whole does not count.
        sources = args[0] if name == "cat" else args[1:] if name in ("copy", "fill", "zero") else args
        operands = [self.read(x) if isinstance(x, torch.Tensor) else x for x in sources]
        if op._schema.is_mutable:
            operands = [_copied(x) if isinstance(x, Expected) else x for x in operands]
        returned = op(*args, **kwargs)
        y = returned[0] if isinstance(returned, tuple) else returned
        if y.numel():
            options = {key: value for key, value in kwargs.items() if key != "out"}
            either_zero = name in _EITHER_ZERO or any(x.either_zero for x in _tensors(operands))
            self._write(y, _slack(op, name, y, operands, options), either_zero)
        return returned


def _tensors(operands):
    return [x for x in operands if isinstance(x, Expected)]


def _slack(op, name, y, operands, options):
    slacks = [x.slack for x in _tensors(operands) if x.slack is not None]
    is_scaled = options.get("alpha", 1) != 1
    if y.is_floating_point() and (name in _SUMS or (name in ("add", "mul") and (slacks or is_scaled))):
        return _slack_of_sum(name, y, operands, options)
    if not slacks:
        return _own_slack(name, y, operands)
    first, *others = operands
    if len(slacks) == 1 and first.slack is not None if isinstance(first, Expected) else False:
        if name in _CONTRACTIONS or (name in ("copy", "_to_copy") and first.value.dtype == y.dtype):
            return first.slack
        if name in _SELECTIONS:
            picked = getattr(aten, name)(first.slack, *_values(others), **options)
            return picked[0] if isinstance(picked, tuple) else picked
    if torch.Tag.pointwise not in op.tags and name not in ("copy", "_to_copy"):
        return _undefined(torch.tensor(True))
    own = _own_slack(name, y, operands)
    return _undefined(sum(slacks) > 0) + (0 if own is None else own)


def _values(operands):
    return [x.value if isinstance(x, Expected) else x for x in operands]


def _undefined(mask):
    return torch.where(mask, math.inf, 0.0).double()


def _own_slack(name, y, operands):
    """What an op other than a sum leaves open, even if its operands are exact."""
    if name in _APPROXIMATED:
        x, info = operands[0].value.double(), torch.finfo(y.dtype)
        roundings = 4 + (x.shape[operands[1]] if name == "_softmax" and x.dim() and y.itemsize > 2 else 0)
        may_underflow = x.isfinite() & ((x != 0) | (name == "_softmax"))
        return (roundings * info.eps * y.double().abs() + info.tiny * may_underflow.double()).nan_to_num(0, 0)
    if name in ("div", "reciprocal"):
        divisor = operands[name == "div"]
        return (
            _undefined(divisor.value == 0) if isinstance(divisor, Expected) and divisor.either_zero else None
        )
    is_to_integer = name in ("copy", "_to_copy") and not y.is_floating_point() and y.dtype != torch.bool
    if is_to_integer and operands[0].value.is_floating_point():
        whole, info = operands[0].value.double().trunc(), torch.iinfo(y.dtype)
        return _undefined(~((whole >= float(info.min)) & (whole < float(info.max + 1))))
    return None


def _slack_of_sum(name, y, operands, options):
    """No order of summing rounds while the terms' magnitudes add up to few enough of their common unit."""
    tensors, info = _tensors(operands), torch.finfo(y.dtype)
    wide = torch.promote_types(y.dtype, torch.float32)
    factors = {key: abs(x) for key, x in options.items() if key in ("alpha", "beta", "value")}
    numbers = [x for x in operands if name in ("add", "mul") and not isinstance(x, Expected)]

    def magnitude(with_slack):
        def size(x):
            if not isinstance(x, Expected):
                return (abs(x) if math.isfinite(x) else 0) if numbers else x
            finite = x.value.to(wide).abs().nan_to_num_(0, 0)
            return finite + x.slack.to(wide) if with_slack and x.slack is not None else finite

        sizes = [size(x) for x in operands]
        if name == "native_batch_norm":
            sizes[3] = -sizes[3]  # The mean is subtracted.
            return aten.native_batch_norm(*sizes)[0].double()
        return getattr(aten, name)(*sizes, **factors).double()

    total = magnitude(with_slack=False)
    terms = max(1, _SUMS[name](y, *_values(operands))) if name in _SUMS else 1
    unit = math.prod(map(_unit, [*(x.value for x in tensors), *numbers, *factors.values()]))
    exact_below = 0 if name in _AVERAGES else unit * 2.0 ** _EXACT_BITS[y.dtype]
    has_slack = any(x.slack is not None for x in tensors)
    has_open_border = name == "convolution" and _has_open_border(*_values(operands))
    if not has_slack and not has_open_border and total.max() < exact_below:
        return None
    rounding = terms * torch.finfo(wide).eps + 4 * info.eps
    slack, is_rounded = torch.zeros_like(total), total >= exact_below
    if has_slack:
        loose = magnitude(with_slack=True)
        # A slack that is too small to show in `loose` is far smaller than the rounding.
        is_rounded, slack, total = torch.tensor(True), (loose - total).abs(), loose
        slack += _undefined(~y.isfinite())  # An infinity may have met a factor whose sign is open.
    if has_open_border:
        slack += _undefined(~y.isfinite())
    slack += (rounding * total + info.tiny * terms) * is_rounded
    # An average overflows as its sum does.
    return slack + _undefined(~(total < info.max / 4 / (terms if name in _AVERAGES else 1)))


def _has_open_border(x, weight, bias, stride, padding, dilation, transposed, *_):
    """The kernels of `cpu` for these differ on whether an infinite filter is multiplied by the padding."""
    return (transposed or (any(padding) and weight.shape[1] == 1)) and not weight.isfinite().all()


def _unit(x):
    """A power of two, at most 1, that divides each finite element. 0 if it would be very small."""
    values = x.double().numpy() if isinstance(x, torch.Tensor) else np.float64(x)
    with np.errstate(all="ignore"):
        fractions = np.modf(values)[0] * 1024
    fractions = fractions[np.abs(fractions) > 0]
    whole = fractions.astype(np.int64)
    if (whole != fractions).any():
        return 0
    bits = int(np.bitwise_or.reduce(whole, initial=1024))
    return (bits & -bits) / 1024
