"""Streams and events. A device has one queue, so all its streams run in the order of the calls."""

from typing import Any, Self

import torch

from ..providers import Device, index_of
from .devices import bound_index


class Stream(torch.Stream):
    def __new__(cls, device: Device = None, priority: int = 0, **identity: int) -> Self:
        if identity:
            return super().__new__(cls, **identity)
        return super().__new__(cls, torch.device("ort", index_of(device)), priority=priority)


class Event(torch.Event):
    """Recording one with `enable_timing` runs the queue, so that the time between two is that of the work."""

    def __new__(cls, enable_timing: bool = False, blocking: bool = False, interprocess: bool = False) -> Any:
        if interprocess:
            raise NotImplementedError("An ort event cannot be shared between processes.")
        # `elapsed_time` refuses an instance of a subclass.
        return torch.Event("ort", enable_timing=enable_timing, blocking=blocking)


class StreamContext:
    """A context in which a stream, and its device, are the current ones. `None` changes nothing."""

    def __init__(self, stream: torch.Stream | None) -> None:
        self.stream = stream
        self._previous: list[torch.Stream] = []

    def __enter__(self) -> None:
        if self.stream is not None:
            self._previous += [current_stream(), current_stream(self.stream.device)]
            set_stream(self.stream)

    def __exit__(self, *exception: Any) -> None:
        if self.stream is not None:
            set_stream(self._previous.pop())
            set_stream(self._previous.pop())


def stream(stream: torch.Stream | None) -> StreamContext:
    return StreamContext(stream)


def set_stream(stream: torch.Stream | None) -> None:
    if stream is not None:
        torch.accelerator.set_stream(stream)


def current_stream(device: Device = None) -> Stream:
    current = torch.accelerator.current_stream(bound_index(device))
    return _with_id(current.stream_id, like=current)


def default_stream(device: Device = None) -> Stream:
    return _with_id(0, like=current_stream(device))


def is_current_stream_capturing() -> bool:
    """The device finds its graphs itself, and has no capture to be in."""
    return False


def _with_id(stream_id: int, like: torch.Stream) -> Stream:
    return Stream(stream_id=stream_id, device_index=like.device_index, device_type=like.device_type)
