"""Convert a barely trained scikit-learn network to ONNX, and train it with OrtGradientOptimizer."""

import numpy as np
import onnx
import onnxruntime
from skl2onnx import to_onnx
from sklearn.datasets import make_friedman1
from sklearn.metrics import r2_score
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPRegressor
from sklearn.preprocessing import scale

from torch_ort.training import LearningRateSGD, OrtGradientOptimizer, add_loss_output, get_train_initializer


def score(model: onnx.ModelProto, X: np.ndarray, y: np.ndarray) -> float:
    (prediction,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"X": X})
    return r2_score(y, prediction)


def main() -> None:
    np.random.seed(0)
    X, y = (scale(array).astype(np.float32) for array in make_friedman1(2000, noise=0.5))
    X_train, X_test, y_train, y_test = train_test_split(X, y)
    model = to_onnx(MLPRegressor(hidden_layer_sizes=(32, 32)).partial_fit(X_train, y_train), X_train)

    optimizer = OrtGradientOptimizer(
        add_loss_output(model, "squared_error"),
        list(get_train_initializer(model)),
        max_iter=40,
        batch_size=20,
        learning_rate=LearningRateSGD(0.05),
        warm_start=True,
    )
    optimizer.fit(X_train, y_train, X_val=X_test, y_val=y_test)

    print("validation losses:", *(f"{loss:.3f}" for loss in optimizer.validation_losses_))
    before, after = (score(m, X_test, y_test) for m in (model, optimizer.get_trained_onnx(model)))
    print(f"R2 before {before:.3f}, after {after:.3f}")


if __name__ == "__main__":
    main()
