"""Finds ONNX Runtime's C headers, which none of its wheels ships. As a script, prints their folder."""

import asyncio
import os
import shutil
import tempfile
from pathlib import Path

PACKAGE = "onnxruntime-cpp ==1.24.2 hc421db2_0_cpu"
SHA256 = "b7bfb985994f2fd5efec3e513e07f4ee54b5b452db93f9e3c377fbffc4a1561c"
VARIABLE = "ONNXRUNTIME_INCLUDE_DIR"
MAIN_HEADER = "onnxruntime_c_api.h"
ADVICE = (
    f"Set {VARIABLE} to a folder that holds {MAIN_HEADER} and its neighbours, from release 1.24 or later."
)


def include_directory() -> Path:
    """The folder that `ONNXRUNTIME_INCLUDE_DIR` names, or else a cached download."""
    if named := os.environ.get(VARIABLE):
        found = next(Path(named).rglob(MAIN_HEADER), None)
        if found is None:
            raise SystemExit(f"error: there is no {MAIN_HEADER} in {named}. {ADVICE}")
        return found.parent.resolve()
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "torch_ort" / SHA256[:16]
    if not (cache / MAIN_HEADER).exists():
        try:
            asyncio.run(_download(cache))
        except ImportError as error:
            raise SystemExit(
                f"error: to download ONNX Runtime's headers, install py-rattler ({error}). {ADVICE}"
            ) from error
        except Exception as error:
            raise SystemExit(
                f"error: cannot download ONNX Runtime's headers ({error!r}). {ADVICE}"
            ) from error
    return cache


async def _download(cache: Path) -> None:
    from rattler import Client, Gateway
    from rattler.package_streaming import download_and_extract

    cache.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cache.parent) as scratch:
        gateway, package = Gateway(cache_dir=Path(scratch, "index")), Path(scratch, "package")
        # The headers are the same on every platform.
        found = await gateway.query(["conda-forge"], ["linux-64"], [PACKAGE], recursive=False)
        await download_and_extract(Client(), found[0][0].url, package, bytes.fromhex(SHA256))
        if not (cache / MAIN_HEADER).exists():  # Another build may have been faster.
            shutil.rmtree(cache, ignore_errors=True)
            next(package.rglob(MAIN_HEADER)).parent.rename(cache)


if __name__ == "__main__":
    print(include_directory())
