"""Class labels that do not count from zero either work or are named."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from numpy.testing import assert_array_equal
from onnxblock_support import WithLoss, arrays, build, export_mlp, run, step
from skl2onnx import to_onnx
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import nn
from trainer_setup import Net, exported, make_trainer

from torch_ort.training import OrtGradientOptimizer, add_loss_output, get_train_initializer, onnxblock

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X = np.random.default_rng(0).normal(size=(30, 6)).astype(np.float32)


def labels(classes):
    return np.array(classes)[X[:, : len(classes)].argmax(1)]


def convert(classifier, black_op=("LinearClassifier",)):
    return to_onnx(classifier, X, black_op=set(black_op), options={"zipmap": False})


def estimator(model, rate=0.0):
    model = add_loss_output(model, "log", label_name="y", output_index=-1)
    weights = [name for name in get_train_initializer(model) if name != "unity"]
    return OrtGradientOptimizer(
        model, weights, max_iter=2, batch_size=0, learning_rate=rate or 1e-30, warm_start=True
    )


@pytest.mark.parametrize("kind", [LogisticRegression, lambda: MLPClassifier(3, max_iter=5, random_state=0)])
@pytest.mark.parametrize(
    "classes",
    [[1, 2], [-1, 1], [-1.0, 1.0], [False, True], ["no", "sí"], ["1", "2", "3"], [1, 2, 3]],
    ids=str,
)
def test_the_loss_is_scikit_learns(kind, classes):
    y = labels(classes)
    fitted = kind().fit(X, y)
    optimizer = estimator(convert(fitted)).fit(X, pd.Series(y), X_val=X[:9], y_val=y[:9].tolist())
    assert optimizer.train_losses_[0] * 30 == pytest.approx(log_loss(y, fitted.predict_proba(X)), 1e-5)
    expected = log_loss(y[:9], fitted.predict_proba(X[:9]), labels=classes)
    assert optimizer.validation_losses_[0] * 9 == pytest.approx(expected, 1e-5)


@pytest.mark.parametrize("as_given", [np.int64, np.float32, str])
@pytest.mark.parametrize("black_op", [["LinearClassifier", "Scaler"], ["Scaler"]])
def test_two_labels_of_three_classes_are_not_positions(black_op, as_given):
    fitted = make_pipeline(StandardScaler(), LogisticRegression()).fit(X, labels([1, 2, 3]))
    y = labels([1, 2])
    loss = estimator(convert(fitted, black_op)).fit(X, y.astype(as_given)).train_losses_[0] * 30
    assert loss == pytest.approx(log_loss(y, fitted.predict_proba(X), labels=[1, 2, 3]), 1e-5)


def test_the_trained_model_predicts_the_labels():
    model = convert(LogisticRegression().fit(X, labels(["b", "a"])))
    optimizer = estimator(model, rate=100).set_params(max_iter=100).fit(X, labels(["a", "b"]))
    session = onnxruntime.InferenceSession(optimizer.get_trained_onnx(model).SerializeToString())
    assert_array_equal(session.run(["label"], {"X": np.eye(2, 6, dtype=np.float32)})[0], ["a", "b"])


def test_positions_still_train_with_a_warning():
    model = convert(LogisticRegression().fit(X, labels([1, 2])))
    expected = estimator(model, rate=1).fit(X, labels([1, 2]), X_val=X[:1], y_val=[2])
    with pytest.warns(UserWarning, match=r"\[0\]. Its classes are \[1, 2\]. .* read as positions"):
        actual = estimator(model, rate=1).fit(X, labels([0, 1]), X_val=X[:1], y_val=[1])
    assert actual.validation_losses_ == expected.validation_losses_


@pytest.mark.parametrize("wrong", [-1, 0.5, 7, np.nan, "cat", None])
def test_a_label_that_is_no_class_is_named(wrong):
    y = labels([1, 2])
    optimizer = estimator(convert(LogisticRegression().fit(X, y)))
    named = r"holds values that are no class of the model: \[.*%s.*\]. Its classes are \[1, 2\]"
    with pytest.raises(ValueError, match="y " + named % ("nan" if wrong is None else wrong)):
        optimizer.fit(X[:1], [wrong])
    with pytest.raises(ValueError, match="y_val " + named % 0):
        optimizer.fit(X, y, X_val=X[:1], y_val=[0])


def test_a_model_that_names_no_classes_counts_them_from_zero():
    optimizer = estimator(export_mlp(nn.Sequential(nn.Linear(6, 2), nn.Softmax(1))))
    with pytest.raises(ValueError, match=r"\[-1\]. Its classes are \[0, 1\]"):
        optimizer.fit(X, labels([-1, 1]))
    del optimizer.model_onnx.metadata_props[:]  # As in a loss of the user's own.
    with pytest.raises(RuntimeError, match="'y' runs from 1 to 2"):
        optimizer.fit(X, labels([1, 2]))


@pytest.mark.parametrize("wrong", [-1, 3])
@pytest.mark.parametrize("method", ["train_step", "eval_step"])
@pytest.mark.parametrize("form", ["module", "onnx"])
def test_the_trainer_names_a_label_out_of_range(form, method, wrong, device):
    net, x = Net(), torch.randn(2, 6)
    trainer = make_trainer(net, form=form, device=device)
    with pytest.raises((IndexError, RuntimeError), match=rf"(?i)(target|'label' runs from).* {wrong}\b"):
        getattr(trainer, method)(x, torch.tensor([1, wrong]))
    ignoring = torch.tensor([1, -100])
    loss, _ = getattr(trainer, method)(x, ignoring)
    torch.testing.assert_close(loss.cpu(), nn.functional.cross_entropy(net(x), ignoring))


@pytest.mark.parametrize("weight", [None, [1, 2, 3, 4]])
@pytest.mark.parametrize("wrong", [-1, 4])
def test_onnxblocks_loss_names_its_labels(wrong, weight):
    block = WithLoss(onnxblock.loss.CrossEntropyLoss(weight))
    model = build(export_mlp(), block, "output").model
    with pytest.raises(Exception, match="labels must count the classes from 0"):
        step(model, block, {"input": X[:2], "labels": np.int32([1, wrong])})


def test_onnxblock_refuses_a_negative_label_in_the_models_own_loss():
    block = WithLoss(lambda name: name)
    accessor = build(exported(Net()), block, "loss")
    feeds = {"x": X[:2], "label": np.int64([1, -1])}
    with pytest.raises(Exception, match="Out of range"):
        step(accessor.model, block, feeds)
    with pytest.raises(Exception, match="Out of range"):
        run(accessor.eval_model, feeds | arrays(block.parameters()[0]))
