"""A failure that lowers the published rate but does not fail the run."""

import re
from fnmatch import fnmatchcase
from typing import NamedTuple

from .results import Failure, Result, Status


class KnownException(NamedTuple):
    """Strings are fnmatch patterns. An exception for wrong values has a `bound`, or else `elements`."""

    entry: str
    status: Status
    reason: str
    suite: str = "*"
    dtype: str = "*"
    message: str = "*"
    case: str = "*"
    """The label, such as "sample 3, infinities"."""
    bound: float | None = None
    """The largest `Failure.error` that is excused. 0 allows only the other sign of a zero."""
    elements: int | None = None
    """How many may differ, where the error has no size: one side is not finite, or holds garbage."""

    def covers(self, result: Result, failure: Failure) -> bool:
        names = result.entry, result.suite, result.dtype, failure.message, failure.case
        patterns = self.entry, self.suite, self.dtype, self.message, self.case
        within = self.bound is None or (failure.error is not None and failure.error <= self.bound)
        if self.elements is not None:
            count = re.search(r"(\d+) of \d+ elements differ", failure.message)
            within &= count is not None and int(count[1]) <= self.elements
        return within and failure.status == self.status and all(map(fnmatchcase, names, patterns))

    @property
    def limit(self) -> str:
        """What is excused, for a reader."""
        parts = [] if self.bound is None else [f"error at most {self.bound:g}"]
        parts += [] if self.elements is None else [f"at most {self.elements} elements"]
        parts += [
            f"{name} `{text}`"
            for name, text in (("case", self.case), ("message", self.message))
            if text != "*"
        ]
        return ", ".join(parts)
