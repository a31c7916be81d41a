"""The speed, start-up and memory of a step on one device."""

import gc
import itertools
import re
import statistics
import time
from pathlib import Path
from typing import NamedTuple

import torch

from .. import device_module
from .calls import Call


class Timing(NamedTuple):
    step_ms: float
    """The median of the later half of the steps."""
    start_ms: float
    """What moving to the device and the earlier half took beyond that."""
    peak_mib: float
    """How far the process's resident memory rose, the copy of the model included."""


def time_steps(call: Call, device: torch.device, steps: int) -> Timing:
    gc.collect()
    device_module.empty_cache()  # Or this side would reuse the pages of the last, and seem to need none.
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before, times = _mib("VmRSS"), [time.perf_counter()]
    moved = call.copy_to(device)
    for _ in range(steps):
        result = moved()  # It is held, or the device would drop the work.
        torch.get_device_module(device).synchronize(device)
        del result
        times.append(time.perf_counter())
    half = steps // 2
    step = statistics.median(b - a for a, b in itertools.pairwise(times[half:]))
    return Timing(1000 * step, 1000 * max(0, times[half] - times[0] - half * step), _mib("VmHWM") - before)


def _mib(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024
