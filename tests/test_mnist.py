"""The MNIST example, end to end, against `cpu`."""

import functools
import re
from pathlib import Path

import pytest
from helpers import ROOT, run_python

import torch_ort

FASHION = Path("/usr/share/datasets/fashion-mnist")


@functools.cache
def mnist(*arguments):
    settings = {"TORCH_ORT_STRICT": "1", "MKL_VERBOSE": "1"}
    return run_python(ROOT / "examples" / "mnist.py", *arguments, env=settings, timeout=1200).stdout


def losses(output):
    return [float(loss) for loss in re.findall(r"loss (\d+\.\d+)", output)]


def accuracy(output):
    return float(re.findall(r"accuracy (\d+\.\d+)%", output)[-1])


def assert_trains_on(*arguments):
    expected, output = mnist("--device", "cpu", "--epochs", "2"), mnist("--epochs", "2", *arguments)
    assert len(losses(expected)) == 16
    assert losses(output) == pytest.approx(losses(expected), abs=2e-3)
    taken, left = (re.search(f"{name}: (.*)", output)[1] for name in ("provider_nodes", "cpu_nodes"))
    assert "Gemm" in taken and "Gemm" not in left and "SGEMM" not in output


def test_it_learns_as_cpu_does_with_no_matrix_product_of_pytorchs():
    expected, output = mnist("--device", "cpu"), mnist()
    assert accuracy(output) > 85
    assert losses(output) == pytest.approx(losses(expected), abs=2e-3)
    assert "SGEMM" not in output and expected.count("SGEMM") > 1000


@pytest.mark.skipif(not FASHION.exists(), reason="needs Debian's dataset-fashion-mnist")
def test_fashion_mnist():
    arguments = "--data", FASHION, "--epochs", "1"
    assert accuracy(mnist(*arguments)) == pytest.approx(
        accuracy(mnist(*arguments, "--device", "cpu")), abs=0.5
    )


def test_on_the_test_provider():
    assert_trains_on(
        "--provider", "TestExecutionProvider", "--library", torch_ort.testing.provider_library_path()
    )


@pytest.mark.openvino
def test_on_openvino(openvino_library):
    library = ["--library", openvino_library] if openvino_library else []
    assert_trains_on("--provider", "OpenVINOExecutionProvider", *library)


@pytest.mark.webgpu
def test_on_webgpu():
    import onnxruntime_ep_webgpu

    assert_trains_on(
        "--provider", "WebGpuExecutionProvider", "--library", onnxruntime_ep_webgpu.get_library_path()
    )
