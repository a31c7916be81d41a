"""`save_checkpoint` and `load_checkpoint_to_model`."""

import copy
import os
import signal

import numpy as np
import pytest
import safetensors
import safetensors.numpy
from onnx import numpy_helper
from onnxblock_support import WithLoss, build, export_mlp

from torch_ort.training import onnxblock


@pytest.fixture
def model():
    model = export_mlp()
    extra = {
        "onnx::constant": np.float32([7]),
        "count": np.array(2**60 + 1),
        "odd": np.float16([np.nan, -0.0]),
    }
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in extra.items())
    return model


@pytest.fixture
def parameters(model):
    block = WithLoss(onnxblock.loss.MSELoss())
    block.requires_grad("0.bias", False)
    build(copy.deepcopy(model), block, "output")
    return block.parameters()


@pytest.fixture
def path(tmp_path, parameters):
    onnxblock.save_checkpoint(parameters, tmp_path / "weights")
    return tmp_path / "weights"


def zeroed(model):
    model = copy.deepcopy(model)
    for tensor in model.graph.initializer:
        if not tensor.name.startswith("onnx::"):
            tensor.raw_data = bytes(len(tensor.raw_data))
    return model


def assert_refused(path, model, message):
    model = zeroed(model)
    before = model.SerializeToString()
    with pytest.raises(RuntimeError, match=message):
        onnxblock.load_checkpoint_to_model(path, model)
    assert model.SerializeToString() == before


def test_round_trip_is_exact(path, model):
    loaded = zeroed(model)
    assert onnxblock.load_checkpoint_to_model(str(path), loaded) is None
    assert loaded.SerializeToString() == model.SerializeToString()
    assert os.listdir(path.parent) == ["weights"]


def test_none_is_not_saved(tmp_path):
    with pytest.raises(RuntimeError, match="pair"):
        onnxblock.save_checkpoint(None, tmp_path / "weights")


@pytest.mark.parametrize("length", [0, 5, 100, -1])
def test_a_cut_off_file_is_refused(path, model, length):
    path.write_bytes(path.read_bytes()[:length])
    assert_refused(path, model, "cut off")


def test_a_foreign_file_is_refused(path, model):
    safetensors.numpy.save_file({"0.weight": np.zeros((8, 6), np.float32)}, path)
    assert_refused(path, model, "not a checkpoint")
    path.write_bytes(model.SerializeToString())
    assert_refused(path, model, "not a checkpoint")


def test_a_newer_file_is_refused(path, model):
    with safetensors.safe_open(path, "np") as file:
        metadata = file.metadata() | {"version": "99"}
    path.write_bytes(safetensors.numpy.save(safetensors.numpy.load(path.read_bytes()), metadata))
    assert_refused(path, model, "version 99")


@pytest.mark.parametrize(
    ("name", "array", "message"),
    [
        (
            "2.bias",
            np.zeros(5, np.float32),
            r"'2.bias' is float32 of shape \[4\] .* but float32 of shape \[5\]",
        ),
        ("2.bias", np.zeros(4, np.float64), "but float64"),
        ("other", np.zeros(4, np.float32), r"lacks the parameters \['other'\]"),
    ],
)
def test_a_file_of_another_model_is_refused(path, model, name, array, message):
    model.graph.initializer[3].CopyFrom(numpy_helper.from_array(array, name))
    assert_refused(path, model, message)


def test_a_training_graph_has_nothing_to_load_into(path, model):
    build(model, WithLoss(onnxblock.loss.MSELoss()), "output")
    assert_refused(path, model, "as it was exported")


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_killed_save_leaves_the_earlier_file(path, parameters):
    before = path.read_bytes()
    child = os.fork()
    if child == 0:
        try:
            os.fsync = lambda _: os.kill(os.getpid(), signal.SIGKILL)
            onnxblock.save_checkpoint((parameters[0], []), path)
        finally:
            os._exit(1)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL
    assert os.listdir(path.parent) == ["weights"]
    assert path.read_bytes() == before
