"""Named ranges, as in `torch.cuda.nvtx`. They show in `torch.profiler`."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

from torch.profiler import record_function

_this_thread = threading.local()


def _open_ranges() -> list[record_function]:
    return vars(_this_thread).setdefault("ranges", [])


def range_start(msg: str) -> record_function:
    return record_function(msg).__enter__()


def range_end(range_id: record_function) -> None:
    range_id.__exit__(None, None, None)


def range_push(msg: str) -> int:
    """Returns the depth of the range, from 0."""
    _open_ranges().append(range_start(msg))
    return len(_open_ranges()) - 1


def range_pop() -> int:
    """Returns the depth of the range that it ends, or -1 if there is none."""
    if not _open_ranges():
        return -1
    range_end(_open_ranges().pop())
    return len(_open_ranges())


def mark(msg: str) -> None:
    range_end(range_start(msg))


@contextlib.contextmanager
def range(msg: str, *args: Any, **kwargs: Any) -> Iterator[None]:
    with record_function(msg.format(*args, **kwargs)):
        yield
