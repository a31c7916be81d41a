"""Checks the programs of one seed, and shrinks one that fails."""

import functools
import itertools
from dataclasses import replace

from .compare import PROVIDERS, bind, compare, renewed
from .generate import programs
from .oracle import expectations

_MOST_DRAWS = 8


def check(seed, devices):
    """None, if a program of `seed` got warm on all `devices` and no run differed from `cpu`. Else a report.

    A program that stays cold, as when it overwrites its only product, is compared but does not count.
    """
    for program in itertools.islice(programs(seed), _MOST_DRAWS):
        if (expected := _expected(program)) is None:
            continue
        warm = []
        for provider, device in devices.items():
            mismatch, was_warm = compare(program.function(), device, expected)
            if mismatch:
                program, mismatch = shrink(program, device, mismatch)
                return f"# seed {seed}, {provider} provider, {mismatch}\n{program.script(provider)}"
            warm.append(was_warm)
        if all(warm):
            return None
    return f"# seed {seed}: none of {_MOST_DRAWS} programs got warm\n"


def check_everywhere(seed):
    return check(seed, _devices())


@functools.cache
def _devices():
    return {provider: bind(provider) for provider in PROVIDERS}


def _expected(program):
    """None if `cpu` refuses `program`, as it may at a scalar that the draft did not try."""
    try:
        return expectations(program.function())
    except (RuntimeError, NameError):
        return None


def shrink(program, device, mismatch):
    """Leaves out of `program` what it fails without."""
    program = replace(program, settings=program.settings[: mismatch.run + 1])
    while True:
        for smaller in _smaller(program):
            expected = _expected(smaller)
            if expected and (found := compare(smaller.function(), renewed(device), expected).mismatch):
                program, mismatch = smaller, found
                break
        else:
            return program, mismatch


def _smaller(program):
    for end, line in enumerate(program.step[:-1], 1):
        if line.startswith(f"{(name := line.split()[0])} = "):
            yield replace(program, step=program.step[:end], results=(name,))
    for field in ("updates", "results", "step", "setup"):
        items = getattr(program, field)
        for position in reversed(range(len(items))):
            yield replace(program, **{field: items[:position] + items[position + 1 :]})
