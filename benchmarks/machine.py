"""What a run says of where it ran."""

import contextlib
import platform
import re
from importlib import metadata
from pathlib import Path
from typing import Any


def describe_machine(*peers: str) -> dict[str, Any]:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    versions = {}
    for package in "torch_ort", "torch", "onnxruntime", *peers, "transformers":
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return {"processor": model[1] if model else platform.machine(), "versions": versions}
