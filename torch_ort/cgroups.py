"""The limits that a container puts on this process, under either version of cgroups."""

import math
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

_PROCESS = Path("/proc/self")


def memory_limit(process: Path = _PROCESS) -> int | None:
    """In bytes."""
    folders = _folders(process, "memory")
    limits = [
        _numbers(folder / name) for folder in folders for name in ("memory.max", "memory.limit_in_bytes")
    ]
    return min((limit[0] for limit in limits if limit), default=None)


def processor_limit(process: Path = _PROCESS) -> int | None:
    """How many processors the quota of time keeps busy."""
    shares = []
    for folder in _folders(process, "cpu"):
        names = "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"
        match [number for name in names for number in _numbers(folder / name)]:
            case [quota, period]:  # With no quota there is only a period.
                shares.append(math.ceil(quota / period))
    return min(shares, default=None)


def _folders(process: Path, controller: str) -> Iterator[Path]:
    """The process's group and those above it, as far as they are mounted. The limits of each apply."""
    groups = {}
    for line in _text(process / "cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        groups.update(dict.fromkeys(controllers.split(","), PurePosixPath(group)))
    for line in _text(process / "mountinfo").splitlines():
        _, _, _, root, mount, *_, kind, _, options = line.split(" ")
        is_ours = kind == "cgroup2" or (kind == "cgroup" and controller in options.split(","))
        if is_ours and (own := groups.get(controller if kind == "cgroup" else "")):
            inner = own.relative_to(root) if own.is_relative_to(root) else PurePosixPath()
            yield from (Path(mount, path) for path in (inner, *inner.parents))


def _numbers(path: Path) -> list[int]:
    """No limit is written as "max" or -1."""
    return [int(word) for word in _text(path).split() if word.isdigit()]


def _text(path: Path) -> str:
    try:
        return path.read_text(errors="surrogateescape")
    except OSError:
        return ""
