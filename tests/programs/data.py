"""Seeded inputs and weights: mostly small dyadic numbers, whose sums are exact in any order."""

import functools
import math

import numpy as np
import torch

FLOATS = [torch.float32, torch.float64, torch.float16, torch.bfloat16]
INTEGERS = [torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8]
DTYPES = [*FLOATS, *INTEGERS, torch.bool, torch.uint16, torch.uint32, torch.uint64]

# Each lies just past what some narrower dtype holds, or rounds differently by way of one.
_EDGES = [127, 128, 255, 257, 2049, 2**15, 65520, 2**16 + 3, 2**24 + 1, 2**31, 2**32 + 5, 2**53 + 1]
_FRACTIONS = [0.1, 1 / 3, 1 + 2**-8 + 2**-20, 1 + 2**-11 + 2**-20, 1 - 2**-30]


def tensor(device, seed, shape, dtype=torch.float32, kind="plain"):
    """A tensor that depends only on the arguments. Its `kind` is one of:

    - "plain", "nonzero", "sparse": small numbers, with some zeros, none, or little else;
    - "special", "extreme": those, and a few of NaN, infinities and -0, or a few at the edges of dtypes;
    - "edges": only the latter; "filled": one of them in the last columns, as masks have;
    - "variance": numbers whose roots are exact after adding 0.25.
    """
    return _values(seed, tuple(shape), dtype, kind).to(device, copy=True)


@functools.lru_cache(maxsize=256)
def _values(seed, shape, dtype, kind):
    rng, count = np.random.default_rng(seed), math.prod(shape)
    if kind == "variance":
        values = rng.choice([0, 0.75, 3.75], count)
    elif dtype.is_floating_point:
        values = rng.integers(-4, 5, count) / 2
    else:
        values = rng.integers(-4 if dtype.is_signed else 0, 2 if dtype == torch.bool else 5, count)
    if kind == "nonzero":  # A zero would turn each infinity into NaN.
        values[values == 0] = 1
    elif kind == "edges":
        values[:] = _unusual(rng, dtype, count)
    elif kind == "sparse":
        values[rng.random(count) < 0.95] = 0
    elif kind == "filled" and count:
        values.reshape(shape or 1)[..., rng.integers(shape[-1] if shape else 1) :] = _unusual(rng, dtype, 1)
    elif kind in ("special", "extreme") and count:
        # One NaN spoils every sum that it enters, so often there is only one.
        places = rng.integers(count, size=rng.choice([1, 1, 3, 1 + count // 8]))
        is_special = kind == "special" and dtype.is_floating_point
        specials = [math.nan, math.inf, math.inf, -math.inf, -0.0]
        values[places] = (
            rng.choice(specials, len(places)) if is_special else _unusual(rng, dtype, len(places))
        )
    return torch.from_numpy(values.reshape(shape)).to(dtype)


def _unusual(rng, dtype, count):
    if dtype == torch.bool:
        return 1
    edges = [*_EDGES, *(-n for n in _EDGES)]
    if dtype.is_floating_point:
        info = torch.finfo(dtype)
        return rng.choice([*edges, *_FRACTIONS, info.max, info.min, info.tiny, info.tiny / 4, -1e9], count)
    info = torch.iinfo(dtype)
    return rng.choice([*edges, info.min, min(info.max, 2**63 - 1)], count)
