import copy
import pickle

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
import sklearn.base
from numpy.testing import assert_allclose, assert_array_equal
from skl2onnx import to_onnx
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.neural_network import MLPRegressor

from torch_ort.training import (
    ConvergenceError,
    EvaluationError,
    LearningRateSGD,
    OrtDataLoader,
    OrtGradientOptimizer,
    add_loss_output,
    get_train_initializer,
)

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

_random = np.random.default_rng(0)
X = _random.normal(size=(60, 3)).astype(np.float32)
Y = (X @ [1.5, -2, 0.5] + 1 + _random.normal(size=60)).astype(np.float32)
U = _random.uniform(0.1, 2, 60).astype(np.float32)
NAMES = ["coef", "intercept"]


@pytest.fixture(autouse=True)
def _seed_numpy():
    np.random.seed(0)


@pytest.fixture(scope="module")
def linear():
    return to_onnx(LinearRegression().fit(X, -Y), X, black_op={"LinearRegressor"})


def constant(rate):
    return LearningRateSGD(rate, learning_rate="constant")


def run(model, **feeds):
    onnx.checker.check_model(model)
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)


def solution(optimizer):
    return np.concatenate([optimizer.trained_coef_[name].ravel() for name in NAMES])


@pytest.mark.parametrize("weights", [None, U])
def test_reaches_the_least_squares_solution(linear, weights, device):
    model = add_loss_output(linear, weight_name=None if weights is None else "u")
    optimizer = OrtGradientOptimizer(
        model, NAMES, batch_size=1000, learning_rate=constant(0.2), device=str(device), sample_weight_name="u"
    )
    assert optimizer.fit(X, Y, weights, X_val=X[:9], y_val=Y[:9]) is optimizer
    exact = LinearRegression().fit(X, Y, weights)
    assert_allclose(solution(optimizer), [*exact.coef_, exact.intercept_], rtol=1e-5)
    errors = (exact.predict(X) - Y) ** 2
    assert optimizer.train_losses_[-1] == pytest.approx(np.mean(errors * (1 if weights is None else U)), 1e-5)
    assert optimizer.validation_losses_[-1] == pytest.approx(errors[:9].mean(), 1e-5)
    assert (len(optimizer.train_losses_), len(optimizer.validation_losses_)) == (100, 10)


def test_an_old_opset_is_raised(linear):
    old = to_onnx(LinearRegression().fit(X, -Y), X, black_op={"LinearRegressor"}, target_opset=9)
    new, raised = (
        solution(OrtGradientOptimizer(add_loss_output(m), NAMES, batch_size=0, warm_start=True).fit(X, Y))
        for m in (linear, old)
    )
    assert_allclose(raised, new, rtol=1e-5)


def test_each_step_is_sgd_on_the_loaders_batches(linear):
    optimizer = OrtGradientOptimizer(
        add_loss_output(linear), NAMES, max_iter=3, batch_size=16, learning_rate=0.1
    )
    optimizer.fit(X, Y)
    np.random.seed(0)
    w, means = np.random.standard_normal(4), []
    for rate in 0.1, 0.1, 0.1 / 2**0.25:
        losses = []
        for x, y in OrtDataLoader(np.c_[X, np.ones(60)], Y, batch_size=16).iter_numpy():
            error = x @ w - y.ravel()
            losses.append(np.mean(error**2))
            w -= rate * 2 * x.T @ error / 16
        means.append(np.mean(losses))
    assert_allclose(solution(optimizer), w, rtol=1e-5)
    assert_allclose(optimizer.train_losses_, means, rtol=1e-5)


def test_trains_an_mlp_of_scikit_learn_as_scikit_learn_does():
    # Its loss is half of ours, so its rate is twice ours.
    mlp = MLPRegressor(hidden_layer_sizes=(8, 4), solver="sgd", alpha=0, momentum=0, learning_rate_init=0.02)
    plain = to_onnx(mlp.set_params(random_state=0).partial_fit(X, Y), X)
    model = add_loss_output(plain)
    optimizer = OrtGradientOptimizer(
        model, list(get_train_initializer(model)), max_iter=5, batch_size=60, learning_rate=constant(0.01)
    ).set_params(warm_start=True)
    for _ in range(2):
        optimizer.fit(X, Y, X_val=X[:20], y_val=Y[:20])
        losses = [np.mean((mlp.partial_fit(X, Y).predict(X[:20]) - Y[:20]) ** 2) for _ in range(5)]
        assert_allclose(optimizer.validation_losses_, losses, rtol=1e-5)
        assert_allclose(run(optimizer.get_trained_onnx(plain), X=X)[0].ravel(), mlp.predict(X), atol=1e-5)
    loss, _ = run(optimizer.get_trained_onnx(), X=X[:20], label=Y[:20, None])
    assert loss.item() / 20 == pytest.approx(losses[-1], 1e-5)


def classifier(labels):
    fitted = LogisticRegression().fit(X, labels)
    return fitted, to_onnx(fitted, X, black_op={"LinearClassifier"}, options={"zipmap": False})


def test_log_loss_is_a_weighted_mean():
    labels = (Y > 1).astype(np.int64)
    fitted, plain = classifier(labels)
    with pytest.raises(ValueError, match="output_index"):
        add_loss_output(plain, "log")
    model = add_loss_output(plain, "log", weight_name="weight", output_index=1)
    loss, _ = run(model, X=X, label=labels[:, None], weight=U)
    assert loss.item() == pytest.approx(np.mean(-U * fitted.predict_log_proba(X)[range(60), labels]), 1e-5)


def test_log_loss_reaches_logistic_regression():
    labels = np.digitize(Y + np.random.normal(0, 2, 60), [0, 2])
    _, plain = classifier(2 - labels)
    model = add_loss_output(plain, "log", output_index="probabilities")
    optimizer = OrtGradientOptimizer(model, NAMES, max_iter=500, batch_size=60, learning_rate=constant(60))
    optimizer.fit(X, labels)
    exact = LogisticRegression(C=np.inf, tol=1e-9).fit(X, labels)
    assert_allclose(run(optimizer.get_trained_onnx(plain), X=X)[1], exact.predict_proba(X), atol=1e-3)
    with pytest.raises(ValueError, match="y holds values"):
        optimizer.fit(X, Y)


def test_takes_lists_frames_and_doubles(linear):
    def fit(x, y, u, **options):
        np.random.seed(0)
        model = add_loss_output(linear, weight_name="weight")
        return solution(OrtGradientOptimizer(model, NAMES, max_iter=2).fit(x, y, u, **options))

    expected = fit(X, Y, U)
    assert_array_equal(fit(X.tolist(), Y.tolist(), U.tolist(), use_numpy=True), expected)
    assert_array_equal(fit(pd.DataFrame(X), pd.Series(Y, index=range(60, 0, -1)), pd.Series(U)), expected)
    assert_array_equal(fit(np.asfortranarray(X, np.float64), Y[:, None].astype(float), U[:, None]), expected)


def test_divergence_raises_and_keeps_the_last_fit(linear):
    optimizer = OrtGradientOptimizer(add_loss_output(linear), NAMES, max_iter=20).fit(X, Y)
    before = solution(optimizer)
    with pytest.raises(EvaluationError, match="validation loss is nan"):
        optimizer.fit(X, Y, X_val=X * np.nan, y_val=Y)
    with pytest.raises(ConvergenceError, match="learning rate 1000"):
        optimizer.set_params(learning_rate=1000).fit(X, Y)
    assert_array_equal(solution(optimizer), before)


@pytest.mark.parametrize(
    ("params", "data", "error", "message"),
    [
        ({}, (X, Y, U), RuntimeError, "sample_weight was given"),
        ({}, (X, Y[:5]), ValueError, "60 rows, but y has 5"),
        ({}, (X[:, :2], Y), ValueError, r"X has the shape \[60, 2\]"),
        ({}, (X[:0], Y[:0]), ValueError, "no rows"),
        ({}, ([["a"]], [1]), ValueError, "X must hold numbers"),
        ({}, (X, Y, None, X), ValueError, "together"),
        ({"weights_to_train": ["slope"]}, (X, Y), ValueError, "slope"),
        ({"loss_output_name": "cost"}, (X, Y), ValueError, "no output 'cost'"),
        ({"training_optimizer_name": "AdamOptimizer"}, (X, Y), NotImplementedError, "AdamOptimizer"),
        ({"learning_rate": "Nesterov"}, (X, Y), NotImplementedError, "momentum"),
        ({"learning_rate": "fast"}, (X, Y), ValueError, "fast"),
        ({"device": "tpu"}, (X, Y), ValueError, "tpu"),
    ],
)
def test_bad_arguments(linear, params, data, error, message):
    with pytest.raises(error, match=message):
        OrtGradientOptimizer(add_loss_output(linear), **{"weights_to_train": NAMES} | params).fit(*data)


def test_pickles_clones_and_keeps_state(linear):
    optimizer = OrtGradientOptimizer(add_loss_output(linear, loss_name="cost"), NAMES, "cost", max_iter=2)
    with pytest.raises(AttributeError, match="call fit first"):
        optimizer.get_state()
    restored = pickle.loads(pickle.dumps(optimizer.fit(X, Y)))
    assert_array_equal(solution(restored), solution(optimizer))
    assert repr(sklearn.base.clone(optimizer)) == repr(restored)
    assert "loss_output_name='cost', max_iter=2" in repr(restored)
    restored.set_state({name: np.zeros_like(w) for name, w in optimizer.get_state().items()})
    restored.set_params(warm_start=True, batch_size=60).fit(X, Y)
    assert restored.train_losses_[0] == pytest.approx(np.mean(Y**2), 1e-5)
    with pytest.raises(ValueError, match="has the shape"):
        restored.set_state({"coef": np.zeros(7)})


def test_saved_graphs_are_standard_onnx(linear, tmp_path):
    path = tmp_path / "gradient.onnx"
    OrtGradientOptimizer(add_loss_output(linear), ["coef"], max_iter=1, saved_gradient=path).fit(X, Y)
    expected = 2 * X.T @ (run(linear, X=X)[0] - Y[:, None])
    assert_allclose(run(onnx.load(path), X=X, label=Y[:, None])[1], expected, rtol=1e-5)
    step = run(onnx.load(f"{path}.training.onnx"), X=X, label=Y[:, None], learning_rate=np.array(0.1))
    assert_allclose(step[1], get_train_initializer(linear)["coef"][0] - 0.1 * expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("score", "settings", "l1", "l2"),
    [("l2", {}, 0, 1), ("absolute_error", {}, 1, 0), ("elastic", {"l1_weight": 0.1}, 0.1, 0.5)],
)
def test_scores_and_penalties(linear, score, settings, l1, l2):
    before = copy.deepcopy(linear)
    penalty = {"coef": {"l1": 2, "l2": 3}, "intercept": 4.0}
    model = add_loss_output(linear, score, weight_name="weight", penalty=penalty, **settings)
    assert linear == before
    loss, prediction = run(model, X=X, label=Y[:, None], weight=U)
    error = prediction.ravel() - Y
    coef, intercept = (array for array, _ in get_train_initializer(model).values())
    penalties = np.sum(2 * abs(coef) + 3 * coef**2) + 4 * np.sum(intercept**2)
    assert loss.shape == (1, 1)
    assert loss.item() == pytest.approx(U @ (l1 * abs(error) + l2 * error**2) + penalties, 1e-5)


def test_says_how_to_convert_a_model_that_cannot_train():
    model = add_loss_output(to_onnx(LinearRegression().fit(X, Y), X))
    with pytest.raises(ValueError, match="black_op"):
        OrtGradientOptimizer(model, NAMES).fit(X, Y)
    with pytest.raises(ValueError, match="zipmap"):
        add_loss_output(to_onnx(LogisticRegression().fit(X, np.arange(60) % 2), X), "log", output_index=1)


def test_unknown_score(linear):
    with pytest.raises(NotImplementedError, match="hinge"):
        add_loss_output(linear, "hinge")


def test_loader_windows():
    rows = np.arange(5)

    def windows(**options):
        loader = OrtDataLoader(rows[:, None], np.c_[rows, rows], rows, **options)
        assert all((x.shape[1:], y.shape[1:], u.ndim) == ((1,), (2,), 1) for x, y, u in loader.iter_numpy())
        return [u.numpy().tolist() for _, _, u in loader.iter_ortvalue()]

    assert windows(batch_size=2, random_iter=False) == [[0, 1], [2, 3], [3, 4]]
    assert windows(batch_size=0) == windows(batch_size=9) == [rows.tolist()]
    assert {window[0] for _ in range(20) for window in windows(batch_size=2)} == {0, 1, 2, 3}
    loader = OrtDataLoader(X, Y)
    assert (len(loader), loader.data_ort[1].shape()) == (60, [60, 1])


@pytest.mark.parametrize("unwrap", [lambda value: value, lambda value: value._ortvalue])
def test_loader_takes_ort_values_and_describes_them(unwrap):
    loader = OrtDataLoader(*(unwrap(onnxruntime.OrtValue.ortvalue_from_numpy(x)) for x in (X, Y, U)))
    loader = pickle.loads(pickle.dumps(loader))
    assert loader.desc == [((60, 3), np.float32), ((60, 1), np.float32), ((60,), np.float32)]
    for array, value, expected in zip(
        (loader.X_np, loader.y_np, loader.w_np),
        (loader.X_ort, loader.y_ort, loader.w_ort),
        (X, Y[:, None], U),
        strict=True,
    ):
        assert_array_equal(array, expected)
        assert_array_equal(value.numpy(), expected)
    assert OrtDataLoader(X, Y).w_np is OrtDataLoader(X, Y).w_ort is None


@pytest.mark.parametrize("unwrap", [lambda binding: binding, lambda binding: binding._iobinding])
def test_loader_binds_its_batches(linear, unwrap):
    model = add_loss_output(linear)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    binding, loader = session.io_binding(), OrtDataLoader(X, Y, batch_size=25, random_iter=False)
    binding.bind_output("loss")
    sizes = loader.iter_bind(unwrap(binding), ["X", "label", "learning_rate"])
    for rows, (x, y) in zip(sizes, loader.iter_numpy(), strict=True):
        session.run_with_iobinding(binding)
        assert (rows, binding.copy_outputs_to_cpu()[0]) == (25, run(model, X=x, label=y)[0])
    with pytest.raises(ValueError, match="2 arrays"):
        next(loader.iter_bind(binding, ["X"]))


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [("constant", [1, 1, 1]), ("invscaling", [1, 1 / 4, 1 / 9]), ("optimal", [1, 48 / 49, 48 / 50])],
)
def test_schedules(schedule, expected):
    assert list(LearningRateSGD(1, alpha=1 / 16, power_t=2, learning_rate=schedule).loop(3)) == pytest.approx(
        expected
    )
