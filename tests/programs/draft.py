"""A program being written. Each line is tried on `cpu` at once, so that the next can suit its result."""

import functools

import torch

from .data import tensor
from .program import scope

_MOST_ELEMENTS = 1 << 16
_KINDS = ["sparse", "special", "special", "extreme", "extreme", "filled"]


class Unsuitable(Exception):
    """`cpu` refuses the line, or its result would not be defined."""


class Draft:
    def __init__(self, rng, settings):
        self.rng = rng
        self.setup, self.step = [], []
        self.values, self.weights = [], []
        """The names that further lines may use."""
        self.results = []
        self.steady = []
        """The weights that the step must not write to, or it would never be frozen."""
        self._unusual_share = rng.choice([0, 0.3, 0.6, 0.9])
        self._usual_weights = rng.choice(["plain", "nonzero"])
        shared = {**scope(), "new": functools.partial(tensor, "cpu"), "device": "cpu", "run": 0}
        by_sizes = {(setting.n, setting.m): setting for setting in settings}
        self._trials = [shared | setting._asdict() for setting in by_sizes.values()]

    def __getitem__(self, name):
        """The value of `name` with the sizes of the first run."""
        return self._trials[0][name]

    def chance(self, probability):
        return self.rng.random() < probability

    def pick(self, *choices):
        return self.rng.choice(choices)

    def dim(self, x):
        self.require(self[x].dim() > 0)
        return self.rng.randrange(self[x].dim())

    def require(self, condition):
        if not condition:
            raise Unsuitable

    def fresh(self, shape, dtype, kind=None):
        """An expression for a tensor that has other contents at each run."""
        return self._new(
            f"{self.rng.randrange(1000) * 100} + run", shape, dtype, kind or self._kind(1, "plain")
        )

    def weight(self, shape, dtype, kind=None, layout="", private=False):
        """Names a tensor that outlives the runs. No other line uses one that is `private`."""
        name = f"w{len(self.setup)}"
        source = self._new(
            self.rng.randrange(100_000), shape, dtype, kind or self._kind(0.4, self._usual_weights)
        )
        self.setup.append(f"{name} = {source}{layout}")
        self._run(self.setup[-1])
        if not private:
            self.weights.append(name)
        return name

    def _kind(self, share, usual):
        return self.rng.choice(_KINDS) if self.chance(share * self._unusual_share) else usual

    def _new(self, seed, shape, dtype, kind):
        options = f", {dtype}" * (dtype != torch.float32) + f", kind={kind!r}" * (kind != "plain")
        return f"new({seed}, {shape}{options})"

    def let(self, expression):
        """Adds a line that names `expression`."""
        name = f"v{len(self.step)}"
        self._run(f"{name} = {expression}")
        self.require(
            all(trial[name].numel() <= _MOST_ELEMENTS and trial[name].dim() < 6 for trial in self._trials)
        )
        self.step.append(f"{name} = {expression}")
        self.values.append(name)
        return name

    def do(self, line):
        self._run(line)
        self.step.append(line)

    def try_to(self, line, x):
        """Adds a `line` on `x`, and returns its result's name; or, if it is unsuitable, changes nothing."""
        lists = self.setup, self.step, self.values, self.weights, self.results, self.steady
        lengths = [len(items) for items in lists]
        try:
            return line(self, x)
        except Unsuitable:
            for items, length in zip(lists, lengths, strict=True):
                del items[length:]
            return None

    def _run(self, line):
        code = compile(line, "<program>", "exec")
        try:
            for trial in self._trials:
                exec(code, trial)
        except (RuntimeError, IndexError, ValueError, TypeError, OverflowError) as error:
            raise Unsuitable from error

    def aliases(self, a, b):
        return any(trial[a].untyped_storage() is trial[b].untyped_storage() for trial in self._trials)

    def same_shape(self, a, b):
        return all(trial[a].shape == trial[b].shape for trial in self._trials)

    def least_size(self, x):
        return min((size for trial in self._trials for size in trial[x].shape), default=1)

    def is_writable(self, x):
        return not any(self.aliases(x, w) for w in self.steady) and not any(
            _overlaps(t[x]) for t in self._trials
        )


def _overlaps(x):
    """Whether two elements may share memory."""
    extent = 1
    for stride, size in sorted(zip(x.stride(), x.shape, strict=True)):
        if size > 1 and stride < extent:
            return True
        extent += (size - 1) * stride
    return False
