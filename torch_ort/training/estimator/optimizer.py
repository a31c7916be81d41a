"""The estimator."""

import inspect
import math
import numbers
import reprlib
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import onnx

from ..files import PathLike
from ..placement import parse_device
from ..weights import with_weights
from .classes import to_columns
from .descent import Descent
from .errors import ConvergenceError, EvaluationError
from .inputs import Inputs
from .learning_rate import BaseLearningRate
from .loader import OrtDataLoader
from .loss import get_train_initializer


class OrtGradientOptimizer:
    """Trains some initializers of an ONNX model by stochastic gradient descent.

    Args:
        model_onnx: Takes features, a label and optionally a weight per row, and returns a loss.
        weights_to_train: Names of initializers.
        max_iter: The number of epochs.
        learning_rate: A `BaseLearningRate`, "SGD", or the first rate. It is divided by the rows of a batch.
        device: "cpu", "cuda[:N]", "gpu[:N]" or "ort[:N]".
        warm_start: Starts from the last fit, or else the model's initializers, and not from random weights.
        validation_every: The epochs between validations. Below 1, a share of `max_iter`.
        saved_gradient: A file for the graph of the gradients.
    """

    trained_coef_: dict[str, np.ndarray]
    train_session_: Descent

    def __init__(
        self,
        model_onnx: onnx.ModelProto,
        weights_to_train: Sequence[str],
        loss_output_name: str = "loss",
        max_iter: int = 100,
        training_optimizer_name: str = "SGDOptimizer",
        batch_size: int = 10,
        learning_rate: BaseLearningRate | str | float = "SGD",
        device: str = "cpu",
        warm_start: bool = False,
        verbose: int = 0,
        validation_every: float = 0.1,
        saved_gradient: PathLike | None = None,
        sample_weight_name: str = "weight",
    ) -> None:
        parse_device(device)
        self.model_onnx = model_onnx
        self.weights_to_train = weights_to_train
        self.loss_output_name = loss_output_name
        self.max_iter = max_iter
        self.training_optimizer_name = training_optimizer_name
        self.batch_size = batch_size
        self.learning_rate = _select_rate(learning_rate)
        self.device = device
        self.warm_start = warm_start
        self.verbose = verbose
        self.validation_every = validation_every
        self.saved_gradient = saved_gradient
        self.sample_weight_name = sample_weight_name

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        use_numpy: bool = False,
    ) -> Self:
        """Runs `max_iter` epochs. If it raises, an earlier fit stays. `use_numpy` has no effect."""
        self._check_params()
        if (X_val is None) != (y_val is None):
            raise ValueError("X_val and y_val must be given together.")
        inputs = Inputs(self.model_onnx, self.sample_weight_name, sample_weight is not None)
        y, y_val = to_columns(self.model_onnx, y, y_val)
        loader = inputs.loader(X, y, sample_weight, self.batch_size)
        held_out = None if X_val is None else inputs.loader(X_val, y_val, None, 0)
        descent = self._start()
        every = self.validation_every
        every = int(every) if every >= 1 else max(1, int(self.max_iter * every))

        train_losses: list[float] = []
        validation_losses: list[float] = []
        self.learning_rate.init_learning_rate()
        for epoch in range(self.max_iter):
            train_losses.append(self._run_epoch(descent, inputs, loader, epoch))
            report = f"epoch {epoch + 1}/{self.max_iter}: loss {train_losses[-1]:.6g}"
            if held_out is not None and (epoch + 1) % every == 0:
                loss = descent.loss(inputs.feeds(held_out.data_np)) / len(held_out)
                if not math.isfinite(loss):
                    raise EvaluationError(
                        f"The validation loss is {loss} after epoch {epoch + 1}. Look for values that are "
                        "not finite in X_val and y_val, or lower the learning rate."
                    )
                validation_losses.append(loss)
                report += f", validation loss {loss:.6g}"
            self.learning_rate.update_learning_rate(epoch)
            if self.verbose > 0:
                print(report, flush=True)

        weights = descent.weights
        if not all(np.isfinite(weight).all() for weight in weights.values()):
            raise ConvergenceError("The last step left weights that are not finite. Lower the learning rate.")
        self.trained_coef_, self.train_session_ = weights, descent
        self.train_losses_ = train_losses
        self.validation_losses_ = None if held_out is None else validation_losses
        self.input_names_ = inputs.names
        self.output_names_ = [output.name for output in self.model_onnx.graph.output]
        self.loss_index_ = self.output_names_.index(self.loss_output_name)
        return self

    def get_state(self) -> dict[str, np.ndarray]:
        """A copy of the trained weights."""
        return {name: weight.copy() for name, weight in self._fitted().items()}

    def set_state(self, state: Mapping[str, Any]) -> None:
        """Replaces the trained weights that `state` names."""
        weights = dict(self._fitted())
        for name, value in state.items():
            if name not in weights:
                raise ValueError(f"{name!r} is not among the trained weights, {list(weights)}.")
            if np.shape(value) != weights[name].shape:
                raise ValueError(f"{name!r} has the shape {weights[name].shape}, not {np.shape(value)}.")
            weights[name] = np.array(value, weights[name].dtype)
        self.trained_coef_ = weights

    def get_trained_onnx(self, model: onnx.ModelProto | None = None) -> onnx.ModelProto:
        """A copy of `model`, by default the one with the loss, that holds the trained weights."""
        return with_weights(self.model_onnx if model is None else model, self._fitted())

    def get_params(self, deep: bool = False) -> dict[str, Any]:
        """The constructor's arguments, as scikit-learn asks for them."""
        return {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}

    def set_params(self, **params: Any) -> Self:
        if unknown := sorted(params.keys() - self.get_params().keys()):
            raise ValueError(f"{type(self).__name__} has no {unknown}; it has {list(self.get_params())}.")
        if "learning_rate" in params:
            params["learning_rate"] = _select_rate(params["learning_rate"])
        vars(self).update(params)
        return self

    def __repr__(self) -> str:
        def show(value: Any) -> str:
            return (
                f"<ModelProto {reprlib.repr(value.graph.name)}>" if value is self.model_onnx else repr(value)
            )

        return f"{type(self).__name__}({', '.join(f'{k}={show(v)}' for k, v in self.get_params().items())})"

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "train_session_"}

    def _fitted(self) -> dict[str, np.ndarray]:
        if not hasattr(self, "trained_coef_"):
            raise AttributeError(f"This {type(self).__name__} has no trained weights yet: call fit first.")
        return self.trained_coef_

    def _check_params(self) -> None:
        if self.training_optimizer_name != "SGDOptimizer":
            raise NotImplementedError(
                f"The only optimizer is 'SGDOptimizer', not {self.training_optimizer_name!r}."
            )
        if not isinstance(self.model_onnx, onnx.ModelProto):
            raise TypeError(f"model_onnx must be an onnx.ModelProto, not {type(self.model_onnx).__name__}.")
        if not isinstance(self.max_iter, numbers.Integral) or self.max_iter < 0:
            raise ValueError(f"max_iter must be a number of epochs, not {self.max_iter!r}.")
        if not isinstance(self.batch_size, numbers.Integral):
            raise ValueError(f"batch_size must be an integer, not {self.batch_size!r}.")
        if self.loss_output_name not in (outputs := [output.name for output in self.model_onnx.graph.output]):
            raise ValueError(
                f"The model has no output {self.loss_output_name!r}, only {outputs}. "
                "Add one with add_loss_output, or set loss_output_name."
            )

    def _start(self) -> Descent:
        """The graph of a step, holding the first weights."""
        initial = {name: array for name, (array, _) in get_train_initializer(self.model_onnx).items()}
        names = list(dict.fromkeys(self.weights_to_train))
        if not initial:
            raise ValueError(
                "The model has no floating-point initializer to train. skl2onnx keeps linear weights "
                "in attributes, unless it is given black_op={'LinearRegressor', 'LinearClassifier'}."
            )
        if not names or not initial.keys() >= set(names):
            raise ValueError(
                f"weights_to_train must list some of the floating-point initializers, {list(initial)}, "
                f"but is {self.weights_to_train!r}."
            )
        arguments = (self.model_onnx, names, self.loss_output_name, self.device)
        descent = getattr(self, "train_session_", None)
        if descent is None or not descent.is_for(*arguments):
            descent = Descent(*arguments)
        if self.saved_gradient is not None:
            descent.save_graphs(self.saved_gradient)
        if self.warm_start:
            start = initial | getattr(self, "trained_coef_", {})
        else:
            start = {name: np.random.standard_normal(initial[name].shape) for name in names}
        descent.weights = {name: np.asarray(start[name], initial[name].dtype) for name in names}
        return descent

    def _run_epoch(self, descent: Descent, inputs: Inputs, loader: OrtDataLoader, epoch: int) -> float:
        """The mean loss of a row."""
        rate, losses = self.learning_rate.value, []
        assert rate is not None, "init_learning_rate must set the value"
        for batch in loader.iter_numpy():
            rows = len(batch[0])
            losses.append(descent.step(inputs.feeds(batch), rate / rows) / rows)
            if not math.isfinite(losses[-1]):
                raise ConvergenceError(
                    f"The loss is {losses[-1]} in epoch {epoch + 1}, at the learning rate {rate:g}. Lower "
                    "the rate, scale the features, or look for values that are not finite in the data."
                )
        return sum(losses) / len(losses)


def _select_rate(learning_rate: BaseLearningRate | str | float) -> BaseLearningRate:
    rate = BaseLearningRate.select(learning_rate)
    if rate.needs_grad:
        raise NotImplementedError(f"OrtGradientOptimizer keeps no momentum, which {rate!r} needs.")
    return rate
