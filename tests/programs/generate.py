"""Draws programs from a seed."""

import random
import re

import torch

from . import lines
from .data import DTYPES, FLOATS
from .draft import Draft
from .oracle import plain_convolutions
from .program import Program, Setting

# The device's rules (csrc/execute/freezing.cpp): how large weights must be, the run in which it first
# freezes them, and how many runs it waits once it has seen them written.
_FROZEN_BYTES, _RUNS_TO_FREEZE, _RUNS_TO_REFREEZE = 16 << 10, 4, 17


def programs(seed):
    """An endless series of programs, the same for the same `seed`."""
    rng = random.Random(seed)
    while True:
        with plain_convolutions():
            program = _draw(rng)
        if program:
            yield program


def _draw(rng):
    settings = _settings(rng)
    d = Draft(rng, settings)
    results = d.results
    if d.chance(0.4):
        x = d.let(d.fresh(d.pick("(n, m)", "(m, 6)", "(n, 4, m)", "(37,)", "(2, n, 3, 4)"), d.pick(*DTYPES)))
        results.append(_extend(d, x, rng.randint(1, 3)))
    elif d.chance(0.5):
        x = lines.cast(d, d.let(d.fresh("(n, 37)", d.pick(*FLOATS, *DTYPES), "edges")))
        results.append(_extend(d, x, rng.randint(0, 1)))
    anchor = d.try_to(d.pick(*[_dense_layer] * 12, *[_convolutional_layer] * 7, _clamped_infinities), None)
    if not anchor:
        return None
    results.append(_extend(d, anchor, rng.randint(0, 2)))
    for _ in range(d.pick(0, 1, 1, 2)):
        results.append(
            _extend(d, d.pick(*d.pick(d.steady, d.weights, d.values, d.values)), rng.randint(1, 2))
        )
    results += [name for name in d.values + d.weights if d.chance(0.1)]

    updates = []
    if d.chance(0.5):
        updates.append((len(settings), _update(d)))
        settings += [settings[0]] * (_RUNS_TO_REFREEZE + 1 if d.chance(0.04) else 1)
    setup = [
        line for line in d.setup if re.search(rf"\b{line.split()[0]}\b", str([d.step, results, updates]))
    ]
    return Program(
        tuple(setup), tuple(d.step), tuple(dict.fromkeys(results)), tuple(settings), tuple(updates)
    )


def _settings(rng):
    """Sizes that stay until the program is frozen, then others. Scalars change at every run."""
    sizes = [(rng.choice([1, 2, 2, 3, 4, 9]), rng.choice([1, 4, 5, 7, 8]))] * _RUNS_TO_FREEZE
    (n, m), *_ = sizes
    sizes.append(rng.choice([(n + 1, m), (n, m + 2), (n + 2, m + 1)]))
    if rng.random() < 0.4:  # Two runs make another graph, if the first does not serve.
        sizes += [rng.choice([(0, m), (1, m), (n, 0), (n, 1), (1, 1)])] * rng.choice([1, 1, 2])
    usual = [(rng.choice([2.0, 0.5, -1.5, 3.0]), rng.choice([2, 2, 3])) for _ in range(_RUNS_TO_FREEZE)]
    any_ = [
        (rng.choice([0.0, -0.0, 1.0, -1.0, 0.25]), rng.choice([0, 1, 2, 4])) for _ in sizes[_RUNS_TO_FREEZE:]
    ]
    first = [rng.choice([(0.0, 0), (1.0, 1)])] * _RUNS_TO_FREEZE if rng.random() < 0.15 else usual
    return [Setting(*size, *scalars) for size, scalars in zip(sizes, first + any_, strict=True)]


def _extend(d, x, count):
    """Adds `count` lines, each on the result of the last."""
    for _ in range(count):
        kinds = d.rng.choices(list(lines.FREQUENCIES), lines.FREQUENCIES.values(), k=8)
        x = next(filter(None, (d.try_to(line, x) for line in kinds)), x)
    return x


def _input(d, shape, dtype):
    """The input of a layer, in one of the ways that it may have come about."""
    x = d.let(d.fresh(shape, dtype))
    if d.chance(0.3):
        y = d.try_to(d.pick(lines.binary, lines.write, lines.clamp, lines.cast, lines.flush), x)
        return y if y and d.same_shape(x, y) and d[y].dtype == dtype else x
    return x


def _steady_weight(d, shape, dtype, layout=""):
    d.steady.append(d.weight(shape, dtype, layout=layout))
    return d.steady[-1]


def _dense_layer(d, _):
    """A product with a weight that is large enough to be frozen."""
    dtype = d.pick(*[torch.float32] * 8, *FLOATS)
    inner = d.pick(64, 64, 67, 96)
    least = -(-_FROZEN_BYTES // dtype.itemsize // inner)
    outer = d.pick(max(inner, least), max(inner, least), least + 1, least + 16)
    x = _input(d, d.pick(f"(n, {inner})", f"(n, {inner})", f"(n, m, {inner})"), dtype)
    if d.chance(0.3):
        return lines.apply_matrix(d, x, f"{_steady_weight(d, [inner, outer], dtype)}.t()", outer)
    w = _steady_weight(d, [outer, inner], dtype)
    return lines.apply_matrix(d, x, *d.pick((w, outer), (w, outer), (w, outer), (f"{w}[3:]", outer - 3)))


def _convolutional_layer(d, _):
    """A convolution with filters large enough to be frozen. Kernels take channels by 8 or 16."""
    channels, filters, groups, kernel = d.pick(
        (32, 20, 1, [3, 3]),
        (20, 24, 1, [3, 3]),
        (32, 16, 1, [3, 3]),
        (17, 27, 1, [3, 3]),
        (3, 56, 1, [5, 5]),
        (64, 64, 1, [1, 1]),
        (72, 60, 1, [1, 1]),
        (32, 32, 2, [3, 3]),
        (40, 48, 4, [3, 3]),
        (96, 96, 96, [7, 7]),
        (40, 36, 1, [3]),
        (48, 48, 1, [3, 3]),
    )
    # Winograd's algorithm needs many channels and a large plane.
    plane = ["16", "m + 8"] if channels == 48 else [f"{kernel[0] + 2}", f"m + {kernel[0]}"]
    x = _input(d, f"(n, {channels}, {', '.join(plane[-len(kernel) :])})", torch.float32)
    layout = ".contiguous(memory_format=torch.channels_last)" if len(kernel) == 2 and d.chance(0.1) else ""
    w = _steady_weight(d, [filters, channels // groups, *kernel], torch.float32, layout)
    return lines.apply_filter(d, x, w, filters, groups)


def _clamped_infinities(d, _):
    """Two convolutions, of which only the first meets infinities, unless padded channels carry them on."""
    channels = d.pick(17, 20, 24, 32, 40)
    x = d.let(d.fresh("(n, 32, 5, m + 3)", torch.float32, "special"))
    d.steady.append(d.weight([channels, 32, 3, 3], torch.float32, "nonzero"))
    y = lines.clamp(d, d.let(f"F.conv2d({x}, {d.steady[-1]})"))
    return lines.convolution(d, y)


def _update(d):
    """A write to a weight, by one of the ways that a frozen copy of it must notice."""
    w = d.pick(*d.steady, *d.steady, *d.weights)
    other = d.fresh(f"{w}.shape", d[w].dtype)
    return d.pick(
        f"{w}.add_({other})",
        f"{w}.data.mul_({other})",
        f"{w}.copy_({other}.cpu())",
        f"{w}[1:2].copy_({other}[1:2].cpu())",
        f"{w}[..., ::2].zero_()",
        f"torch.mul({other}, {other}, out={w})",
        f"{w}.view(torch.uint8)[:1].zero_()" if d[w].is_contiguous() else f"{w}.zero_()",
        f"{w}.data = {other}",
        f"{w} = {other}",
    )
