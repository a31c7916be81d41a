"""Gradients of the ai.onnx.ml ops in converted scikit-learn pipelines.

Their coefficients are attributes, not tensors, so a gradient passes through these ops without training them.
"""

from ...graph import Value
from .. import dynamic
from .normalization import normalize
from .rule import Gradients, Op, gradient

DOMAIN = "ai.onnx.ml"


@gradient("Scaler", domain=DOMAIN)
def scaler(op: Op, dy: Value) -> Gradients:
    scale = op.attr("scale")
    return [(dy * op.g.numbers(scale, dy.dtype, [len(scale)])).cast(op.x.dtype)]


@gradient("Normalizer", domain=DOMAIN)
def normalizer(op: Op, dy: Value) -> Gradients:
    order = {"L1": 1, "L2": 2}.get(op.attr("norm"))
    if order is None:
        raise NotImplementedError("its norm is neither L1 nor L2")
    return [normalize(dy, op.x.cast(dy.dtype), op.y, order, -1).cast(op.x.dtype)]


@gradient("LinearRegressor", domain=DOMAIN)
def linear_regressor(op: Op, dy: Value) -> Gradients:
    return _linear(op, dy, op.y, op.attr("targets", 1))


@gradient("LinearClassifier", domain=DOMAIN, every_output=True)
def linear_classifier(op: Op, dy: Value) -> Gradients:
    classes = len(op.attr("intercepts", ()))
    if classes < 2:
        raise NotImplementedError("it lacks a row of coefficients and an intercept for each class")
    return _linear(op, dy, op.editor[op.node.output[1]], classes)


def _linear(op: Op, dy: Value, y: Value, rows: int) -> Gradients:
    match op.attr("post_transform", "NONE"):
        case "LOGISTIC":
            dy = dy * y * (1 - y)
        case "SOFTMAX":
            dy = y * (dy - dynamic.total(dy * y, [-1], keepdims=True))
        case transform if transform != "NONE":
            raise NotImplementedError(f"its post_transform is {transform}")
    coefficients = op.attr("coefficients")
    matrix = op.g.numbers(coefficients, dy.dtype, [rows, len(coefficients) // rows])
    return [dynamic.reshape_like(dy @ matrix, op.x).cast(op.x.dtype)]
