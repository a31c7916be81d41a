"""Builds the extension and the test provider. The package's metadata is in pyproject.toml."""

import copy
import os
import runpy
import shutil
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_py import build_py
from torch.utils.cpp_extension import BuildExtension, CppExtension

ROOT = Path(__file__).resolve().parent
VERSIONS = runpy.run_path(str(ROOT / "torch_ort" / "versions.py"))
VERSIONS["refuse_if_too_old"]()
EXTENSION = f"torch_ort.{VERSIONS['EXTENSION_FOLDER']}._C"
PROVIDER = "torch_ort.testing.libtest_execution_provider"
FLAGS = ["-std=c++20", "-O3", "-g0", "-fvisibility=hidden", "-fno-math-errno", "-fno-plt"]
FLAGS += ["-Wall", "-Wno-psabi"]
LINK_FLAGS = []
# Most of the time that these folders' files take to compile goes to reading headers, so each
# folder compiles as one unit. Names in anonymous namespaces must thus differ within a folder.
JOINED = ["csrc/device", "csrc/execute", "csrc/python", "csrc/record", "csrc/runtime"]
JOINED += ["test_execution_provider", "test_execution_provider/pretend"]
if os.environ.get("TORCH_ORT_SANITIZE") == "1":
    LINK_FLAGS = ["-fsanitize=address,undefined"]
    FLAGS += [*LINK_FLAGS, "-O1", "-g1", "-fno-omit-frame-pointer", "-fno-sanitize=vptr"]


def files(folder: str, *patterns: str) -> list[str]:
    return sorted(str(path.relative_to(ROOT)) for p in patterns for path in (ROOT / folder).rglob(p))


def joined(folder: str) -> str:
    """Writes a source that includes all of the folder's, and returns its path."""
    path = ROOT / "build" / "joined" / f"{Path(folder).name}.cpp"
    sources = [source for source in files(folder, "*.cpp") if Path(source).parent == Path(folder)]
    text = "".join(f'#include "../../{source}"\n' for source in sources)
    if not path.exists() or path.read_text() != text:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    return str(path.relative_to(ROOT))


def units(sources: list[str]) -> list[str]:
    """What the compiler is given in place of these sources."""
    folders = {source: str(Path(source).parent) for source in sources}
    together = [joined(folder) for folder in JOINED if folder in folders.values()]
    return together + [source for source, folder in folders.items() if folder not in JOINED]


class BuildPython(build_py):
    def run(self) -> None:
        # The package imports every file in some folders, so none may be left from an earlier build.
        shutil.rmtree(Path(self.build_lib, "torch_ort"), ignore_errors=True)
        super().run()


class Build(BuildExtension):
    def run(self) -> None:
        headers = runpy.run_path(str(ROOT / "build_support" / "headers.py"))["include_directory"]()
        for extension in self.extensions:
            extension.include_dirs.append(str(headers))
        Path(self.get_ext_fullpath(EXTENSION)).parent.mkdir(parents=True, exist_ok=True)
        super().run()

    def build_extension(self, extension: Extension) -> None:
        compiled = copy.copy(extension)
        compiled.sources = units(extension.sources)
        compiled.depends = extension.depends + extension.sources
        super().build_extension(compiled)

    def get_ext_filename(self, name: str) -> str:
        # The provider is a plain shared library, not a Python module.
        is_provider = name.rpartition(".")[2] == PROVIDER.rpartition(".")[2]
        return name.replace(".", os.sep) + ".so" if is_provider else super().get_ext_filename(name)


setup(
    options={"build": {"build_base": f"build/{VERSIONS['TORCH']}"}},
    ext_modules=[
        CppExtension(
            EXTENSION,
            files("csrc", "*.cpp"),
            depends=files("csrc", "*.h", "*.inc"),
            include_dirs=[str(ROOT / "csrc")],
            extra_compile_args=FLAGS.copy(),
            extra_link_args=LINK_FLAGS.copy(),
        ),
        Extension(
            PROVIDER,
            files("test_execution_provider", "*.cpp"),
            depends=files("test_execution_provider", "*.h"),
            language="c++",
            extra_compile_args=FLAGS.copy(),
            extra_link_args=LINK_FLAGS.copy(),
        ),
    ],
    cmdclass={"build_ext": Build, "build_py": BuildPython},
)
