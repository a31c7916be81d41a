"""Writes a file whole or not at all."""

import contextlib
import errno
import os
import uuid
from pathlib import Path
from typing import TypeAlias

PathLike: TypeAlias = str | os.PathLike[str]


def write_atomically(path: PathLike, data: bytes, overwrite: bool = True) -> None:
    """Gives `path` the contents `data`. Unless `overwrite`, an existing file raises `FileExistsError`."""
    target = Path(path).resolve()
    try:
        with contextlib.ExitStack() as cleanup:
            folder = os.open(target.parent, os.O_RDONLY | os.O_DIRECTORY)
            cleanup.callback(os.close, folder)
            staged = target.with_name(f".{uuid.uuid4().hex}.tmp")
            cleanup.callback(staged.unlink, missing_ok=True)
            if not _write_unnamed(folder, staged.name, data):
                with staged.open("xb") as file:
                    file.write(data)
                    file.flush()
                    os.fsync(file.fileno())
            (os.replace if overwrite else _move_if_new)(staged, target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None


def _write_unnamed(folder: int, name: str, data: bytes) -> bool:
    """Names the file only once it is whole, so that a killed process leaves nothing. False if unsupported."""
    try:
        descriptor = os.open(".", os.O_TMPFILE | os.O_WRONLY, 0o666, dir_fd=folder)
    except (AttributeError, OSError):
        return False
    with open(descriptor, "wb") as file:
        file.write(data)
        file.flush()
        os.fsync(descriptor)
        try:
            os.link(f"/proc/self/fd/{descriptor}", name, dst_dir_fd=folder, follow_symlinks=True)
        except OSError:
            return False
    return True


def _move_if_new(source: Path, target: Path) -> None:
    try:
        os.link(source, target)
    except OSError:  # The target exists, or the file system has no hard links.
        if target.exists():
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST)) from None
        os.rename(source, target)
