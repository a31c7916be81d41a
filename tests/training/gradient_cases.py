"""One or more uses of each op that has a gradient, each with its equal in PyTorch."""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from onnx import TensorProto

OLDEST, NEWEST = 11, 23


@dataclass
class Case:
    """A tensor among `inputs` gets a gradient, an array is a constant, and None is left out."""

    op: str
    inputs: list
    reference: object
    attrs: dict
    opsets: tuple
    outputs: int
    output: int


CASES = []
generator = torch.Generator().manual_seed(0)


def case(op, inputs, reference, opsets=(OLDEST, NEWEST), outputs=1, output=0, **attrs):
    inputs = [normal(*x) if isinstance(x, tuple) else x for x in inputs]
    CASES.append(Case(op, inputs, reference, attrs, opsets, outputs, output))


def since(opset):
    return (opset, NEWEST)


def normal(*shape):
    return torch.randn(shape, generator=generator)


def positive(*shape):
    return torch.rand(shape, generator=generator) + 0.5


def ints(*values):
    return np.array(values, np.int64)


def floats(values):
    return np.array(values, np.float32)


for op, function in {
    "Identity": torch.clone, "Neg": torch.neg, "Abs": torch.abs, "Exp": torch.exp, "Erf": torch.erf,
    "Sin": torch.sin, "Cos": torch.cos, "Atan": torch.atan, "Sinh": torch.sinh, "Cosh": torch.cosh,
    "Relu": F.relu, "LeakyRelu": F.leaky_relu, "Elu": F.elu, "Selu": F.selu, "Sigmoid": F.sigmoid,
    "Tanh": F.tanh, "Softplus": F.softplus, "Softsign": F.softsign,
    "Sign": torch.sign, "Floor": torch.floor,
}.items():  # fmt: skip
    case(op, [torch.cat([normal(3, 4) * 2, torch.zeros(1, 4)])], function)
for op, function in {"Reciprocal": torch.reciprocal, "Sqrt": torch.sqrt, "Log": torch.log}.items():
    case(op, [positive(3, 4)], function)
case("Tan", [positive(3, 4) - 1], torch.tan)
case("Celu", [(3, 4)], lambda x: F.celu(x, 2.0), since(12), alpha=2.0)
case("Elu", [(3, 4)], lambda x: F.elu(x, 0.5), alpha=0.5)
case("HardSigmoid", [normal(5, 4) * 4], F.hardsigmoid, alpha=1 / 6)
case("HardSwish", [normal(5, 4) * 4], F.hardswish, since(14))
case("Softplus", [torch.tensor([-1000.0, -20, 20, 1000])], F.softplus)
case("Mish", [(3, 4)], F.mish, since(18))
case("Gelu", [(3, 4)], F.gelu, since(20))
case("Gelu", [(3, 4)], lambda x: F.gelu(x, approximate="tanh"), since(20), approximate="tanh")
case("PRelu", [(2, 3, 4), (3, 1)], lambda x, a: F.prelu(x, a[:, 0]))
case("Cast", [(3, 4)], lambda x: x.double(), to=TensorProto.DOUBLE)
case("CastLike", [(3, 4), normal(2).double()], lambda x, like: x.double(), since(15))
case("Softmax", [(2, 3, 4)], lambda x: x.softmax(1), since(13), axis=1)
case("Softmax", [(2, 3, 4)], lambda x: x.flatten(1).softmax(1).view_as(x), (11, 12))
case("LogSoftmax", [(2, 3, 4)], lambda x: x.log_softmax(-1), axis=-1)
case("Dropout", [(3, 4)], torch.clone)
case("Dropout", [(3, 4), floats(0.5), np.array(False)], lambda x, *_: x.clone(), since(12))

for a, b in [
    ((2, 3), (2, 3)),
    ((2, 3), (3,)),
    ((), (2, 3)),
    ((2, 1, 4), (3, 1)),
    ((1, 1), (5, 2, 3)),
    ((1,), ()),
]:
    for op, function in {"Add": torch.add, "Sub": torch.sub, "Mul": torch.mul, "Div": torch.div}.items():
        case(op, [a, positive(*b)], function)
    case("Pow", [positive(*a), b], torch.pow)
    case("Max", [a, b], torch.maximum)
    case("Where", [np.array([True, False, True]).reshape(3, 1, 1, 1), a, b], torch.where)
case("Pow", [torch.tensor([-2.0, 0, 3]), floats(2)], torch.pow)
case("Pow", [torch.tensor([0.0, 0, 3]), torch.tensor([0.0, 2, 1])], torch.pow)
case("Pow", [(3,), np.array(3)], torch.pow, since(12))
case("Min", [torch.tensor([1.0, 2, 3]), torch.tensor([2.0])], torch.minimum)
case("Sum", [(2, 3), (3,), (2, 1)], lambda a, b, c: a + b + c)
case("Mean", [(2, 3), (3,), (2, 1)], lambda a, b, c: (a + b + c) / 3)
case("Clip", [(4, 5), torch.tensor(-0.5), torch.tensor(0.7)], torch.clamp)
case("Clip", [(4, 5), None, floats(0.3)], torch.clamp)

for a, b in [
    ((2, 3), (3, 4)), ((5, 2, 3), (3, 4)), ((2, 3), (5, 3, 4)), ((5, 1, 2, 3), (6, 3, 4)),
    ((3,), (3,)), ((5, 2, 3), (3,)), ((3,), (5, 3, 4)), ((5, 2, 3), (5, 3, 4)),
]:  # fmt: skip
    case("MatMul", [a, b], torch.matmul)
case("Gemm", [(2, 3), (3, 4)], torch.matmul)
case("Gemm", [(2, 3), (4, 3), (4,)], F.linear, transB=1)
case("Gemm", [(3, 2), (3, 4), (2, 1)], lambda a, b, c: 2 * a.T @ b + c / 2, transA=1, alpha=2.0, beta=0.5)
case("Gemm", [(3, 2), (4, 3), ()], lambda a, b, c: a.T @ b.T + c, transA=1, transB=1)
for equation, *shapes in [
    ("bij,bjk->bik", (5, 2, 3), (5, 3, 4)), ("...j,...j", (1, 2, 3), (5, 2, 3)), ("ij,jk", (2, 3), (3, 4)),
    ("ij,ij->i", (2, 3), (2, 1)), ("i,j,ij->", (2,), (3,), (2, 3)), ("...j,jk->...k", (5, 2, 3), (3, 4)),
]:  # fmt: skip
    case("Einsum", shapes, lambda *x, e=equation: torch.einsum(e, *x), since(13), equation=equation)

for op, function in {
    "ReduceSum": torch.sum, "ReduceMean": torch.mean, "ReduceMax": torch.amax, "ReduceMin": torch.amin,
    "ReduceLogSumExp": torch.logsumexp, "ReduceL2": lambda x, *a: x.norm(2, *a),
    "ReduceL1": lambda x, *a: x.norm(1, *a), "ReduceSumSquare": lambda x, *a: (x * x).sum(*a),
}.items():  # fmt: skip
    moved = 13 if op == "ReduceSum" else 18
    case(
        op, [(2, 3, 4)], lambda x, f=function: f(x, (0, -1), False), (11, moved - 1), axes=[0, -1], keepdims=0
    )
    case(op, [(2, 3, 4), ints(1)], lambda x, _, f=function: f(x, 1, True), since(moved))
    case(op, [(2, 3)], lambda x, f=function: f(x, (0, 1), False), keepdims=0)
case("ReduceSum", [(2, 3)], torch.clone, since(13), noop_with_empty_axes=1)
case("ReduceMax", [torch.tensor([1.0, 3, 3])], lambda x: x.amax(0, True))
case("ReduceL2", [torch.zeros(3)], lambda x: x.norm(2, 0, True))
case(
    "ReduceProd",
    [torch.tensor([[2.0, 0, 3], [0, 0, 3], [2, 4, 3]])],
    lambda x: x.prod(1, True),
    (11, 17),
    axes=[1],
)
case("CumSum", [(3, 4), np.array(1)], lambda x, _: x.cumsum(1))
case("CumSum", [(4,), np.array(0)], lambda x, _: x.sum() - x.cumsum(0), exclusive=1, reverse=1)

case("Reshape", [(2, 3, 4), ints(0, -1)], lambda x, _: x.flatten(1))
case("Flatten", [(2, 3, 4)], lambda x: x.flatten(0, 1), axis=2)
case("Squeeze", [(2, 1, 4), ints(1)], lambda x, _: x[:, 0], since(13))
case("Unsqueeze", [(2, 4)], lambda x: x[:, None], (11, 12), axes=[1])
case("Transpose", [(2, 3, 4)], lambda x: x.permute(1, 2, 0), perm=[1, 2, 0])
case("Transpose", [(2, 3, 4)], lambda x: x.permute(2, 1, 0))
case("Expand", [(3, 1), ints(2, 1, 4)], lambda x, _: x.expand(2, 3, 4))
case("Tile", [(2, 3), ints(3, 2)], lambda x, _: x.repeat(3, 2))
case("Concat", [(2, 1), (2, 3), (2, 2)], lambda *x: torch.cat(x, -1), axis=-1)
case("Split", [(2, 6), ints(1, 2, 3)], lambda x, _: x[:, 1:3], since(13), outputs=3, output=1, axis=1)
case("Trilu", [(2, 3, 4), np.array(1)], lambda x, _: x.tril(1), since(14), upper=0)
case("DepthToSpace", [(2, 8, 2, 3)], lambda x: F.pixel_shuffle(x, 2), blocksize=2, mode="CRD")

case("Gather", [(5, 3), ints([0, 4, -1], [2, 0, 0])], lambda x, i: x[i])
case("Gather", [(2, 5, 3), np.array([[1, 1], [3, -4]], np.int32)], lambda x, i: x[:, i], axis=-2)
case("Gather", [(2, 5), np.array(-2)], lambda x, i: x[:, i], axis=1)
case("Gather", [(5,), np.array(1)], lambda x, i: x[i])
case("GatherElements", [(3, 4), ints([0, 0, 3], [1, 2, 1])], lambda x, i: x.gather(1, i), axis=1)
case("GatherElements", [(3, 4), ints([0], [3], [3])], lambda x, i: x.gather(1, i), axis=-1)
case("GatherND", [(3, 4, 2), ints([0, 1], [2, -1], [0, 1])], lambda x, i: x[i[:, 0], i[:, 1]])
case("Compress", [(3, 2), np.array([True, False, True])], lambda x, keep: x[keep], axis=0)
case("TopK", [(3, 5), ints(2)], lambda x, _: x.topk(2).values, outputs=2)
case("ScatterND", [(4, 2), ints([3], [1]), (2, 2)], lambda x, i, u: x.index_put((i[:, 0],), u))
case(
    "ScatterElements",
    [(2, 3), ints([1, 1]), (1, 2)],
    lambda x, i, u: x.scatter_add(1, i, u),
    since(16),
    axis=1,
    reduction="add",
)
case("Slice", [(4, 6), ints(1, -5), ints(100, -1), ints(0, -1), ints(1, 2)], lambda x, *_: x[1:, -5:-1:2])
case("Slice", [(4, 6), ints(-1), ints(-100), ints(0), ints(-1)], lambda x, *_: x.flip(0))
case("Pad", [(3, 4), ints(1, -1, 0, 2), torch.tensor(2.0)], lambda x, _, c: F.pad(x - c, (-1, 2, 1, 0)) + c)
case("Pad", [(2, 4), ints(0, 2, 0, 3)], lambda x, _: F.pad(x, (2, 3), "reflect"), mode="reflect")
case(
    "Pad",
    [(2, 4), ints(2, 1), None, ints(1)],
    lambda x, *_: F.pad(x, (2, 1), "replicate"),
    since(18),
    mode="edge",
)

case("Conv", [(2, 3, 6, 5), (4, 3, 3, 2), (4,)], F.conv2d, kernel_shape=[3, 2])
case("Conv", [(2, 3, 4, 5), (4, 3, 1, 1)], F.conv2d, kernel_shape=[1, 1])
case(
    "Conv",
    [(2, 3, 6, 5), (4, 3, 1, 1)],
    lambda x, w: F.conv2d(x, w, stride=2),
    kernel_shape=[1, 1],
    strides=[2, 2],
)
case(
    "Conv",
    [(2, 4, 9, 10), (6, 2, 3, 2)],
    lambda x, w: F.conv2d(F.pad(x, (0, 1, 2, 1)), w, None, (2, 3), 0, (1, 2), 2),
    kernel_shape=[3, 2],
    strides=[2, 3],
    pads=[2, 0, 1, 1],
    dilations=[1, 2],
    group=2,
)
case(
    "Conv",
    [(2, 3, 7), (3, 1, 4)],
    lambda x, w: F.conv1d(F.pad(x, (1, 2)), w, groups=3),
    kernel_shape=[4],
    auto_pad="SAME_UPPER",
    group=3,
)
case(
    "Conv",
    [(1, 2, 3, 4, 5), (3, 2, 2, 2, 2)],
    lambda x, w: F.conv3d(x, w, stride=2),
    kernel_shape=[2] * 3,
    strides=[2] * 3,
)
case(
    "ConvTranspose",
    [(2, 4, 3, 4), (4, 3, 3, 3), (6,)],
    lambda *x: F.conv_transpose2d(*x, 2, 1, (1, 0), 2),
    kernel_shape=[3, 3],
    strides=[2, 2],
    pads=[1] * 4,
    output_padding=[1, 0],
    group=2,
)
case("MaxPool", [(2, 3, 5, 6)], lambda x: F.max_pool2d(x, 2), kernel_shape=[2, 2], strides=[2, 2])
window = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1] * 4}
for ceil in (0, 1):
    case(
        "MaxPool",
        [(2, 3, 6, 7)],
        lambda x, c=bool(ceil): F.max_pool2d(x, 3, 2, 1, 1, c),
        ceil_mode=ceil,
        **window,
    )
    for include in (0, 1):
        case(
            "AveragePool",
            [(2, 3, 6, 7)],
            lambda x, c=bool(ceil), i=bool(include): F.avg_pool2d(x, 3, 2, 1, c, i),
            ceil_mode=ceil,
            count_include_pad=include,
            **window,
        )
case("AveragePool", [(2, 3, 7)], lambda x: F.avg_pool1d(x, 2), kernel_shape=[2], strides=[2])
case("GlobalAveragePool", [(2, 3, 4, 5)], lambda x: x.mean((2, 3), True))
case("GlobalMaxPool", [(2, 3, 4, 5)], lambda x: x.amax((2, 3), True))
case(
    "Resize",
    [(2, 3, 3, 4), floats([]), floats([1, 1, 2, 2])],
    lambda x, *_: F.interpolate(x, scale_factor=2),
    coordinate_transformation_mode="asymmetric",
    nearest_mode="floor",
)
case(
    "Resize",
    [(2, 3, 3, 4), None, None, ints(2, 3, 5, 3)],
    lambda x, *_: F.interpolate(x, (5, 3), mode="bilinear"),
    since(13),
    mode="linear",
)

case("LayerNormalization", [(2, 3, 4), (4,), (4,)], lambda x, w, b: F.layer_norm(x, (4,), w, b), since(17))
case(
    "LayerNormalization",
    [(2, 3, 4), (3, 4)],
    lambda x, w: F.layer_norm(x, (3, 4), w, eps=0.1),
    since(17),
    axis=1,
    epsilon=0.1,
)
case("InstanceNormalization", [(2, 3, 5), (3,), (3,)], lambda x, w, b: F.instance_norm(x, weight=w, bias=b))
case(
    "BatchNormalization",
    [(4, 3), (3,), (3,), (3,), positive(3)],
    lambda x, w, b, m, v: (x - m) / (v + 1e-5).sqrt() * w + b,
)
statistics = [(2, 3, 4, 2), (3,), (3,), (3,), positive(3)]
case(
    "BatchNormalization",
    statistics,
    lambda x, w, b, *_: F.batch_norm(x, None, None, w, b, True),
    since(14),
    outputs=3,
    training_mode=1,
)
case("RMSNormalization", [(2, 3, 4), (4,)], lambda x, w: F.rms_norm(x, (4,), w, 1e-5), (23,))
case("LpNormalization", [(3, 4)], F.normalize)
case("LpNormalization", [(3, 4)], lambda x: F.normalize(x, 1, 0), p=1, axis=0)

matrix = normal(3, 4)
linear = {"coefficients": matrix.flatten().tolist(), "intercepts": [1.0] * 3}
case("LinearRegressor", [(2, 4)], lambda x: x @ matrix.T + 1, targets=3, **linear)
for transform, function in {"LOGISTIC": torch.sigmoid, "SOFTMAX": lambda x: x.softmax(1)}.items():
    case(
        "LinearClassifier",
        [(2, 4)],
        lambda x, f=function: f(x @ matrix.T + 1),
        outputs=2,
        output=1,
        classlabels_ints=[0, 1, 2],
        post_transform=transform,
        **linear,
    )
case("Scaler", [(3, 2)], lambda x: (x - 1) * torch.tensor([2, 3]), offset=[1.0, 1.0], scale=[2.0, 3.0])
case("Normalizer", [positive(3, 4)], lambda x: F.normalize(x, 1), norm="L1")

# These have no rule: their ONNX function bodies are differentiated.
case("SoftmaxCrossEntropyLoss", [(4, 3), ints(0, 2, 2, 1)], F.cross_entropy, (12, 13, NEWEST))
case(
    "SoftmaxCrossEntropyLoss",
    [(2, 3, 2), ints([0, -100], [2, 1]), floats([1, 2, 3])],
    F.cross_entropy,
    since(12),
    ignore_index=-100,
)
case(
    "NegativeLogLikelihoodLoss",
    [(4, 3), ints(0, 2, 2, 1)],
    lambda x, y: F.nll_loss(x, y, reduction="sum"),
    since(12),
    reduction="sum",
)
case(
    "GroupNormalization",
    [(2, 4, 3), (4,), (4,)],
    lambda x, w, b: F.group_norm(x, 2, w, b),
    since(21),
    num_groups=2,
)
case(
    "Attention",
    [(2, 2, 3, 4)] * 3,
    lambda *x: F.scaled_dot_product_attention(*x, is_causal=True),
    (23,),
    is_causal=1,
)
