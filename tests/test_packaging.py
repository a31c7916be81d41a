"""Installing the package as a user does."""

import os
import re
import subprocess
import sys
import sysconfig
import venv

import pytest
from helpers import ROOT, run_python

EXAMPLE = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]


def assert_installs(requirement, folder):
    venv.create(folder / "env", with_pip=True)
    python = folder / "env" / "bin" / "python"
    clean = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    provider = "torch_ort.register_provider_library('T', torch_ort.testing.provider_library_path())"
    for arguments in (
        ["-m", "pip", "install", "--quiet", "--no-compile", "torch==2.13.0"],
        ["-m", "pip", "install", "--quiet", "--no-compile", requirement],
        ["-c", f"{EXAMPLE}\n{provider}"],
    ):
        subprocess.run([python, *arguments], cwd=folder, env=clean, check=True)


@pytest.mark.packaging
def test_a_wheel(tmp_path):
    wheel = [
        sys.executable,
        "-m",
        "pip",
        "wheel",
        "--no-deps",
        "--no-build-isolation",
        "--wheel-dir",
        tmp_path,
    ]
    stale = (
        ROOT
        / "build"
        / f"lib.{sysconfig.get_platform()}-{sys.implementation.cache_tag}"
        / "torch_ort"
        / "ops"
    )
    stale.mkdir(parents=True, exist_ok=True)
    (stale / "removed.py").write_text("raise ImportError('left from an earlier build')")
    subprocess.run([*wheel, ROOT], check=True)
    assert_installs(next(tmp_path.glob("*.whl")), tmp_path)


@pytest.mark.packaging
def test_a_git_url(tmp_path):
    assert_installs(f"git+{ROOT.as_uri()}", tmp_path)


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


def test_another_torch_is_refused():
    done = run_python("import torch; torch.__version__ = '2.1.0'; import torch_ort", check=False)
    assert re.search(r"ImportError: torch_ort was built for torch .*but torch 2\.1\.0", done.stderr)
