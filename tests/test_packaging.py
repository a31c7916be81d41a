"""Installing the package as a user does."""

import os
import re
import subprocess
import sys
import venv
import zipfile

import pytest
from helpers import ROOT, run_python

from torch_ort.versions import SUPPORTED, TORCH

README = (ROOT / "README.md").read_text()
EXAMPLE = re.search(r"```python\n(.*?)```", README, re.DOTALL)[1]
oldest_and_newest = pytest.mark.parametrize("release", [SUPPORTED[0], SUPPORTED[-1]])


def install(requirement, release, folder, path):
    """Installs beside that release of torch, and gives a function that runs the new environment's Python."""
    venv.create(folder / "env", with_pip=True)
    settings = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | {"PATH": path}

    def python(*arguments):
        command = [folder / "env" / "bin" / "python", *arguments]
        return subprocess.check_output(command, cwd=folder, env=settings, text=True)

    version = "import torch; print(torch.__version__)"
    python("-m", "pip", "install", "--no-compile", f"torch=={release}.*")
    before = python("-c", version)
    python("-m", "pip", "install", "--no-compile", requirement)
    assert python("-c", version) == before
    provider = "torch_ort.register_provider_library('T', torch_ort.testing.provider_library_path())"
    assert "fallbacks: 0" in python("-c", f"{EXAMPLE}\n{provider}")
    return python


@pytest.mark.packaging
@oldest_and_newest
def test_the_wheel_trains_with_no_compiler(release, tmp_path):
    (wheel,) = (ROOT / "dist").glob(f"*-cp3{sys.version_info.minor}-manylinux*.whl")
    python = install(wheel, release, tmp_path, path=str(tmp_path / "env" / "bin"))
    python("-m", "pip", "install", "--no-deps", "mlxtend", "tqdm")
    runs = [
        python(ROOT / "examples" / "mnist.py", "--epochs", "2", "--device", name) for name in ("ort", "cpu")
    ]
    on_ort, on_cpu = (float(re.findall(r"accuracy ([\d.]+)%", printed)[-1]) for printed in runs)
    assert on_ort == pytest.approx(on_cpu, abs=0.2) and on_ort > 75 and "fallbacks: none" in runs[0]


@pytest.mark.packaging
@oldest_and_newest
def test_a_git_url(release, tmp_path):
    install(f"git+{ROOT.as_uri()}", release, tmp_path, path=os.environ["PATH"])


@pytest.mark.packaging
def test_a_wheel_has_nothing_of_an_earlier_build(tmp_path):
    stale = next((ROOT / "build" / TORCH).glob("lib.*")) / "torch_ort" / "ops"
    stale.mkdir(parents=True, exist_ok=True)
    (stale / "removed.py").touch()
    options = ["--no-deps", "--no-build-isolation", "--wheel-dir", tmp_path]
    subprocess.run([sys.executable, "-m", "pip", "wheel", *options, ROOT], check=True)
    names = zipfile.ZipFile(next(tmp_path.glob("*.whl"))).namelist()
    assert "torch_ort/ops/removed.py" not in names and sum("/_C.c" in name for name in names) == 1


def test_an_isolated_build_finds_the_installed_torch(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import setuptools, sys; sys.path[:] = [path for path in sys.path if 'site-packages' not in path]"
    )
    code = """
        import importlib.util, runpy
        assert not importlib.util.find_spec("torch")
        print(runpy.run_path("build_support/backend.py")["get_requires_for_build_wheel"]())
        import torch
    """
    assert run_python(code, env={"PYTHONPATH": str(tmp_path)}).stdout == "[]\n"


def test_the_first_example_of_the_readme():
    assert "fallbacks: 0" in run_python(EXAMPLE, env={"TORCH_ORT_STRICT": "1"}).stdout


@pytest.mark.parametrize("named", [True, False])
def test_a_build_that_cannot_get_the_headers_says_what_to_set(named, tmp_path):
    code = """
        import runpy, sys
        sys.modules["rattler"] = None
        runpy.run_path("build_support/headers.py")["include_directory"]()
    """
    settings = {"XDG_CACHE_HOME": str(tmp_path), "ONNXRUNTIME_INCLUDE_DIR": str(tmp_path) if named else ""}
    done = run_python(code, env=settings, check=False)
    assert done.returncode == 1 and "Set ONNXRUNTIME_INCLUDE_DIR" in done.stderr


@pytest.mark.parametrize(
    ("version", "message"),
    [("2.9.1", r"supports torch 2\.13 to"), ("2.99.0+cu140", r"was built for torch 2\.1\d")],
)
def test_another_torch_is_refused(version, message):
    done = run_python(f"import torch; torch.__version__ = '{version}'; import torch_ort", check=False)
    assert re.search(rf"ImportError: torch_ort {message}.*but torch {re.escape(version)}", done.stderr)


def test_the_readme_states_the_supported_versions():
    assert f"| torch | {', '.join(SUPPORTED)} |" in README
    for name, oldest in re.findall(r'"(\w+)>=([\d.]+)"', (ROOT / "pyproject.toml").read_text()):
        assert name == "setuptools" or f"| {name} | {oldest} or later |" in README
