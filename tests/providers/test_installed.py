"""Finding providers by name, among plugins and among the wheels of ONNX Runtime."""

import os
import shutil
import sys
from pathlib import Path

import pytest
from helpers import run_python

import torch_ort
from torch_ort import installed
from torch_ort.__main__ import main

OPENVINO = Path(os.environ.get("OPENVINO_RUNTIME", "missing"))
needs_that_wheel = pytest.mark.skipif(not OPENVINO.exists(), reason="`make test` installs that build")


@pytest.fixture
def packages(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)

    def install(name, source):
        (tmp_path / name).mkdir()
        (tmp_path / name / "__init__.py").write_text(source)

    return install


@pytest.mark.parametrize("name", ["QNNExecutionProvider", "qnn", "QNN", "onnxruntime-qnn", "onnxruntime_qnn"])
def test_one_call_binds_an_installed_plugin(name):
    torch_ort.set_device(1, name)
    assert torch_ort.get_ort_device_provider_info(1) == {"QNNExecutionProvider": {}}


def test_info_lists_them_under_names_that_bind(capsys):
    main(["info"])
    lines = capsys.readouterr().out.partition("Installed")[2].splitlines()[1:]
    assert {line.split()[0] for line in lines} >= {"test", "qnn", "openvino"}
    assert all(Path(line.rpartition(": ")[2]).is_file() for line in lines)


def test_a_package_need_only_have_the_path_of_its_library(packages, tmp_path):
    library = shutil.copy(torch_ort.testing.provider_library_path(), tmp_path / "mine.so")
    packages("acme_ep_npu", f"def get_library_path(): return {str(library)!r}")
    torch_ort.set_device(1, "acme-ep-npu", {"quiet": 1})
    assert list(torch_ort.get_ort_device_provider_info(1)) == ["acme_ep_npu"]


def test_other_packages_are_not_imported_and_a_broken_one_is_named(packages):
    packages("onnxruntime_extras", "raise SystemExit\ndef get_library_path(): ...")
    packages("onnxruntime_ep_broken", "def get_library_path(): raise FileNotFoundError('gone.so')")
    with pytest.warns(match="onnxruntime_ep_broken is broken.*gone.so"):
        names = {provider.name for provider in installed.installed_providers()}
    assert names >= {"TestExecutionProvider", "QNNExecutionProvider", "OpenVINOExecutionProvider"}


def wheel(prefix, name, version, *providers):
    """Installs the files of such a wheel, empty, with its record."""
    files = [
        f"libonnxruntime.so.{version}",
        *(f"libonnxruntime_providers_{p}.so" for p in ("shared", *providers)),
    ]
    paths = ["onnxruntime/__init__.py", *(f"onnxruntime/capi/{file}" for file in files)]
    (prefix / "onnxruntime" / "capi").mkdir(parents=True, exist_ok=True)
    for path in paths:
        (prefix / path).touch()
    (info := prefix / f"{name.replace('-', '_')}-{version}.dist-info").mkdir()
    (info / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n")
    (info / "RECORD").write_text("".join(f"{path},,\n" for path in paths))


@pytest.mark.parametrize(
    ("other", "chosen"),
    [
        (("onnxruntime-gpu", "1.30.0", "cuda"), "1.30.0"),
        (("onnxruntime-openvino", "1.9.0", "openvino"), "1.32.0"),
    ],
)
def test_of_several_wheels_the_default_has_providers_unless_it_is_too_old(
    other, chosen, tmp_path, monkeypatch
):
    wheel(tmp_path, "onnxruntime", "1.32.0")
    wheel(tmp_path, *other)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "onnxruntime", raising=False)
    assert installed.default_runtime() == str(tmp_path / f"onnxruntime/capi/libonnxruntime.so.{chosen}")


def test_a_provider_of_another_wheel_comes_too_late_for_a_runtime_in_use(tmp_path, monkeypatch):
    wheel(tmp_path, "onnxruntime-gpu", "1.30.0", "cuda")
    monkeypatch.syspath_prepend(tmp_path)
    torch_ort.get_available_providers()
    with pytest.raises(
        RuntimeError, match=r"CUDAExecutionProvider is part of.*TORCH_ORT_LIBRARY=.*so\.1\.30\.0"
    ):
        torch_ort.set_device(1, "cuda")


@needs_that_wheel
def test_the_library_of_a_built_in_provider_brings_its_runtime():
    code = """
        import sys, torch, torch_ort
        torch_ort.register_provider_library("Mine", sys.argv[1])
        torch_ort.set_device(1, "Mine")
        x = torch.ones(2, 2, device="ort:1")
        print(torch_ort.runtime_version(), (x @ x).sum().item(), torch_ort.stats().provider_nodes["Gemm"])
    """
    library = OPENVINO.with_name("libonnxruntime_providers_openvino.so")
    assert run_python(code, library).stdout.split() == ["1.24.1", "8.0", "1"]


@needs_that_wheel
def test_such_a_library_is_never_loaded_into_another_runtime():
    torch_ort.get_available_providers()
    with pytest.raises(RuntimeError, match="is part of the ONNX Runtime in"):
        torch_ort.register_provider_library(
            "Mine", OPENVINO.with_name("libonnxruntime_providers_openvino.so")
        )


def test_a_wheel_that_another_has_overwritten_is_named(tmp_path):
    wheel(tmp_path, "onnxruntime-gpu", "1.32.0", "cuda")
    shutil.copy(installed.default_runtime(), tmp_path / "onnxruntime/capi/libonnxruntime.so.1.32.0")
    code = "import sys; sys.path.insert(0, sys.argv[1]); import torch_ort; torch_ort.set_device(1, 'CUDA')"
    assert "has overwritten that of onnxruntime-gpu" in run_python(code, tmp_path, check=False).stderr
