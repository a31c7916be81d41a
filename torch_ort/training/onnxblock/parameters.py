"""Which initializers are parameters, and which of those train by default."""

from collections import defaultdict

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


def folded_weights(graph: onnx.GraphProto) -> list[str]:
    """The constants that PyTorch's exporter made of weights, by transposing them or folding a batch norm."""
    folded = (CONSTANT_PREFIX + "MatMul_", CONSTANT_PREFIX + "Conv_")
    return [tensor.name for tensor in graph.initializer if tensor.name.startswith(folded)]
