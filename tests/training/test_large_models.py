"""Models above the size of one protobuf message, with that limit lowered."""

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from skl2onnx import to_onnx
from sklearn.linear_model import LinearRegression
from trainer_setup import Net, batches, make_trainer

from torch_ort.training import OrtGradientOptimizer, add_loss_output, large_models


@pytest.fixture
def low_limit(monkeypatch):
    monkeypatch.setattr(large_models, "LIMIT", 2000)


def names(folder):
    return sorted(path.name for path in folder.iterdir())


@pytest.mark.usefixtures("low_limit")
@pytest.mark.parametrize("form", ["module", "onnx"])
def test_saving_again_replaces_the_data(form, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    trainer, ((x, label),) = make_trainer(Net(hidden=100), form=form), batches(1)
    saved = []
    for _ in range(2):
        trainer.train_step(x, label)
        trainer.save_as_onnx("model.onnx")
        assert names(tmp_path) == ["model.onnx", "model.onnx.data"]
        model, data = ((tmp_path / name).stat() for name in names(tmp_path))
        assert (data.st_size, data.st_mode) == (4 * (600 + 300), model.st_mode)
        saved.append((onnxruntime.InferenceSession("model.onnx"), trainer.eval_step(x, label)))
    for session, expected in saved:  # The first session has outlived its files.
        outputs = session.run(None, {"x": x.numpy(), "label": label.numpy()})
        torch.testing.assert_close(list(map(torch.as_tensor, outputs)), expected)


@pytest.mark.usefixtures("low_limit")
def test_a_model_that_fits_is_one_file(tmp_path):
    make_trainer(Net(), form="onnx").save_as_onnx(tmp_path / "model.onnx")
    assert names(tmp_path) == ["model.onnx"]


def test_the_estimator_trains_beside_large_frozen_weights_and_saves_them(tmp_path, request):
    random = np.random.default_rng(0)
    X, y = random.random((8, 600), np.float32), random.random((8, 1), np.float32)
    model = add_loss_output(to_onnx(LinearRegression().fit(X, y + 1), X, black_op={"LinearRegressor"}))
    optimizer = OrtGradientOptimizer(model, ["intercept"], max_iter=2, warm_start=True)
    large = OrtGradientOptimizer(**optimizer.get_params() | {"saved_gradient": tmp_path / "g.onnx"})
    expected = optimizer.fit(X, y).trained_coef_["intercept"]
    request.getfixturevalue("low_limit")
    assert_array_equal(large.fit(X, y).trained_coef_["intercept"], expected)
    assert names(tmp_path) == ["g.onnx", "g.onnx.data", "g.onnx.training.onnx", "g.onnx.training.onnx.data"]
    onnx.checker.check_model(tmp_path / "g.onnx")
    _, gradient = onnxruntime.InferenceSession(tmp_path / "g.onnx").run(None, {"X": X, "label": y})
    assert_allclose(gradient.ravel(), [2 * len(X)], rtol=1e-4)
