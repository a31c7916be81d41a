"""A folder in which a provider keeps the models that it has compiled, for later processes."""

import contextlib
import os
from pathlib import Path

MOST_BYTES = 2 << 30


def folder_for(provider: str) -> Path | None:
    """Trimmed to its limit. None if `TORCH_ORT_CACHE` is 0, or the folder cannot be written."""
    named = os.environ.get("TORCH_ORT_CACHE")
    if named == "0":
        return None
    try:
        caches = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
        folder = Path(named or Path(caches, "torch_ort", "models"), provider).expanduser().absolute()
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # A compiled model holds the weights.
    except (OSError, RuntimeError):
        return None
    if not os.access(folder, os.W_OK):
        return None
    with contextlib.suppress(FileNotFoundError):  # Another process is trimming it.
        _trim(folder)
    return folder


def _trim(folder: Path) -> None:
    files = [(file, file.stat()) for file in os.scandir(folder) if file.is_file()]
    excess = sum(status.st_size for _, status in files) - MOST_BYTES
    for file, status in sorted(files, key=lambda entry: max(entry[1].st_atime, entry[1].st_mtime)):
        if excess <= 0:
            break
        os.unlink(file)
        excess -= status.st_size
