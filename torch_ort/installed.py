"""Finds the builds of ONNX Runtime and the providers that are installed, and loads none of them."""

import importlib
import importlib.util
import mmap
import pkgutil
import re
import warnings
from pathlib import Path
from typing import NamedTuple

OLDEST_RUNTIME = (1, 29)

_RUNTIME = "libonnxruntime.so*"
_PROVIDER_FILE = re.compile(r"libonnxruntime_providers_(\w+)\.so")
_PLUGIN_PACKAGE = re.compile(r"onnxruntime_\w+|\w+_ep(_\w+)?")
_NAMES = {"cuda": "CUDA", "openvino": "OpenVINO", "migraphx": "MIGraphX", "vitisai": "VitisAI", "qnn": "QNN"}


class Installed(NamedTuple):
    name: str
    package: str
    library: Path
    runtime: Path | None = None
    """The build of ONNX Runtime that it is part of. A plugin works with any."""

    def is_called(self, name: str) -> bool:
        return short_name(name) in (short_name(self.name), short_name(self.package))


def short_name(name: str) -> str:
    """What "QNNExecutionProvider", "qnn" and "onnxruntime-qnn" have in common."""
    return re.sub(r"^onnxruntime(_ep)?_|_?execution_?provider$", "", name.lower().replace("-", "_"))


def installed_providers() -> list[Installed]:
    return [*_plugins(), *_built_in()]


def default_runtime() -> str:
    """The library of the package `onnxruntime`. Several wheels install it, and each may leave its own."""
    spec = importlib.util.find_spec("onnxruntime")
    found = list(Path(spec.origin).parent.glob(f"capi/{_RUNTIME}")) if spec and spec.origin else []
    richer = {provider.runtime for provider in _built_in()} if len(found) > 1 else set()

    def merit(path: Path) -> tuple[object, ...]:
        version = tuple(map(int, re.findall(r"\d+", path.name)))
        return version >= OLDEST_RUNTIME, path.resolve() in richer, version

    return str(max(found, key=merit, default="libonnxruntime.so"))


def is_bridged(library: Path) -> bool:
    """Whether it calls the internals of the build of ONNX Runtime that it came with."""
    if not library.stat().st_size:
        return False
    with library.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return all(data.find(symbol) >= 0 for symbol in (b"Provider_GetHost\0", b"GetProvider\0"))


def part_of_a_runtime(library: Path) -> Installed | None:
    """What a bridged `library` is, if it lies beside its build of ONNX Runtime."""
    if known := next((provider for provider in _built_in() if provider.library == library), None):
        return known
    runtime = max(library.parent.glob(_RUNTIME), default=None)
    return None if runtime is None else _part(library, runtime, library.parent.name)


def _part(library: Path, runtime: Path, package: str) -> Installed | None:
    match = _PROVIDER_FILE.fullmatch(library.name)
    if match is None or match[1] == "shared":
        return None
    name = _NAMES.get(match[1], match[1].capitalize())
    return Installed(f"{name}ExecutionProvider", package, library.resolve(), runtime.resolve())


def _built_in() -> list[Installed]:
    """Only the records of the wheels tell whose each file in their common folder is."""
    from importlib import metadata

    found: list[Installed] = []
    for wheel in metadata.distributions():
        if (wheel.name or "").lower().startswith("onnxruntime"):
            files = [Path(str(f.locate())) for f in wheel.files or () if f.parent.name == "capi"]
            for runtime in [file for file in files if file.match(_RUNTIME) and file.exists()][-1:]:
                found += filter(None, (_part(file, runtime, wheel.name) for file in files if file.exists()))
    return found


def _plugins() -> list[Installed]:
    """By ONNX Runtime's convention a plugin's package has `get_library_path`, and most have `get_ep_name`."""
    test_provider = Path(__file__).parent / "testing" / "libtest_execution_provider.so"
    found = [Installed("TestExecutionProvider", "torch_ort", test_provider)]
    for name in sorted({m.name for m in pkgutil.iter_modules() if _PLUGIN_PACKAGE.fullmatch(m.name)}):
        spec = importlib.util.find_spec(name)
        # Other packages with such names are slow to import, or load a runtime.
        source = Path(spec.origin).read_bytes() if spec and spec.origin and spec.has_location else b""
        if b"get_library_path" not in source or not (b"get_ep_name" in source or "_ep" in name):
            continue
        try:
            package = importlib.import_module(name)
            own_name = package.get_ep_name() if hasattr(package, "get_ep_name") else name
            found.append(Installed(own_name, name, Path(package.get_library_path())))
        except Exception as error:
            warnings.warn(f"The provider package {name} is broken: {error!r}", stacklevel=1)
    return found
