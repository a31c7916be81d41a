"""Which initializers are parameters, and which of those train by default."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator

import onnx

from ..editing import DTYPES

CONSTANT_PREFIX = "onnx::"


def parameters_of(graph: onnx.GraphProto) -> list[onnx.TensorProto]:
    return [tensor for tensor in graph.initializer if not tensor.name.startswith(CONSTANT_PREFIX)]


def trainable_by_default(graph: onnx.GraphProto) -> set[str]:
    """All floating-point parameters but the statistics of batch normalization."""
    readers = defaultdict(list)
    for node in graph.node:
        for position, name in enumerate(node.input):
            readers[name].append((node, position))

    def is_statistic(name: str) -> bool:
        # PyTorch's exporter stores equal tensors once, and hands the copies on through Identity.
        return bool(readers[name]) and all(
            is_statistic(node.output[0])
            if node.op_type == "Identity"
            else node.op_type == "BatchNormalization" and position >= 3
            for node, position in readers[name]
        )

    floats = {kind for kind, dtype in DTYPES.items() if dtype.is_floating_point}
    return {t.name for t in parameters_of(graph) if t.data_type in floats and not is_statistic(t.name)}


def export_warnings(graph: onnx.GraphProto, trainable: Collection[str]) -> Iterator[str]:
    """The signs that PyTorch's exporter prepared the weights for inference, not for training."""
    if folded := [t.name for t in graph.initializer if re.fullmatch(r"onnx::(MatMul|Conv)_\d+", t.name)]:
        yield (
            f"Weights such as {folded[0]!r} were folded into constants and will not train. "
            "Export the model with do_constant_folding=False."
        )
    if invented := [name for name in trainable if re.fullmatch(r"val_\d+", name)]:
        yield (
            f"The exporter stored constants or folded weights, such as {invented[0]!r}, as initializers, "
            "and they will train. Export the model with optimize=False."
        )
    if copies := [n for n in graph.node if n.op_type == "Identity" and n.input[0] in trainable]:
        yield (
            f"{copies[0].output[0]!r} is a copy of {copies[0].input[0]!r}, so the two train as one. If they "
            "merely start out equal, export the model with training=torch.onnx.TrainingMode.TRAINING."
        )
