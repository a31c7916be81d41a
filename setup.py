"""Builds the extension and the test provider. The package's metadata is in pyproject.toml."""

import os
import runpy
from pathlib import Path

import torch
from setuptools import Extension, setup
from torch.utils.cpp_extension import BuildExtension, CppExtension

ROOT = Path(__file__).resolve().parent
TORCH_MINOR = ".".join(torch.__version__.split(".")[:2])
PROVIDER = "torch_ort.testing.libtest_execution_provider"
FLAGS = ["-std=c++20", "-O3", "-g0", "-fvisibility=hidden", "-fno-math-errno", "-Wall", "-Wno-psabi"]
LINK_FLAGS = []
if os.environ.get("TORCH_ORT_SANITIZE") == "1":
    LINK_FLAGS = ["-fsanitize=address,undefined"]
    FLAGS += [*LINK_FLAGS, "-O1", "-g1", "-fno-omit-frame-pointer", "-fno-sanitize=vptr"]


def files(folder: str, *patterns: str) -> list[str]:
    return sorted(str(path.relative_to(ROOT)) for p in patterns for path in (ROOT / folder).rglob(p))


class Build(BuildExtension):
    def run(self) -> None:
        headers = runpy.run_path(str(ROOT / "build_support" / "headers.py"))["include_directory"]()
        for extension in self.extensions:
            extension.include_dirs.append(str(headers))
        package = ROOT / "torch_ort" if self.inplace else Path(self.build_lib, "torch_ort")
        super().run()
        (package / "_built_with.py").write_text(f'TORCH = "{TORCH_MINOR}"\n')

    def get_ext_filename(self, name: str) -> str:
        # The provider is a plain shared library, not a Python module.
        is_provider = name.rpartition(".")[2] == PROVIDER.rpartition(".")[2]
        return name.replace(".", os.sep) + ".so" if is_provider else super().get_ext_filename(name)


setup(
    install_requires=[f"torch=={TORCH_MINOR}.*", "onnxruntime>=1.24", "onnx>=1.18", "numpy", "safetensors"],
    ext_modules=[
        CppExtension(
            "torch_ort._C",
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
    cmdclass={"build_ext": Build},
)
