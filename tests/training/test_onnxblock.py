"""Blocks, losses, training graphs and optimizers."""

import copy

import numpy as np
import onnx
import pytest
import torch
import torch.nn.functional as F
from onnx import TensorProto, helper
from onnxblock_support import (
    WithLoss,
    arrays,
    assert_matches,
    build,
    export,
    export_mlp,
    mlp,
    names,
    run,
    session,
    step,
)
from torch import nn

from torch_ort.training import onnxblock
from torch_ort.training.onnxblock import building_blocks as blocks
from torch_ort.training.onnxblock import loss as losses

PARAMETERS = ["0.weight", "0.bias", "2.weight", "2.bias"]
WEIGHTS = torch.tensor([1.0, 2.0, 0.5, 3.0])


class Forward(onnxblock.Model):
    def __init__(self, function):
        self.function = function

    def build(self, *names):
        return self.function(*names)


def inputs_only(dtype=TensorProto.FLOAT, **shapes):
    model = onnx.ModelProto(opset_import=onnxblock.optim.optim._OPSET_IMPORTS)
    model.graph.input.extend(
        helper.make_tensor_value_info(name, dtype, shape) for name, shape in shapes.items()
    )
    return model


@pytest.mark.parametrize(
    ("block", "reference"),
    [
        (blocks.Add(), torch.add),
        (blocks.Sub(), torch.sub),
        (blocks.Mul(), torch.mul),
        (blocks.Div(), torch.div),
        (blocks.ReduceAllL2(), lambda a, b: torch.cat([a.flatten(), b]).norm()),
        (
            lambda a, b: blocks.ReduceAllL2()(blocks.SequenceConstruct()(a, b)),
            lambda a, b: torch.cat([a.flatten(), b]).norm(),
        ),
        (lambda a, _: blocks.Pow(3)(a), lambda a, _: a**3),
        (lambda a, _: blocks.ReduceMean()(a), lambda a, _: a.mean((0, 1), True)),
        (lambda a, _: blocks.ReduceSum()(a), lambda a, _: a.sum((0, 1), True)),
        (lambda a, _: blocks.Neg()(blocks.Log()(blocks.Sigmoid()(a))), lambda a, _: -F.logsigmoid(a)),
        (lambda a, _: blocks.Clip(-0.5, 0.5)(a), lambda a, _: a.clamp(-0.5, 0.5)),
        (lambda a, _: blocks.Clip(clip_max=0)(a), lambda a, _: a.clamp(max=0)),
        (lambda *_: blocks.Constant(2)(), lambda *_: torch.tensor([2.0])),
    ],
)
def test_building_block(block, reference):
    model, feeds = inputs_only(a=["N", 3], b=[3]), {"a": torch.randn(2, 3), "b": torch.randn(3)}
    build(model, Forward(block), "a", "b")
    assert model.graph.output[0].name.startswith("onnx::")
    torch.testing.assert_close(run(model, feeds), [reference(*feeds.values())])


def test_a_sequence_can_be_an_output():
    model = inputs_only(a=[1], b=[2])
    build(model, Forward(blocks.SequenceConstruct()), "a", "b")
    (result,) = session(model).run(None, {"a": np.float32([1]), "b": np.float32([2, 3])})
    assert [array.tolist() for array in result] == [[1], [2, 3]]


def test_a_model_replaces_the_outputs_and_keeps_the_initializers():
    module, x, target = mlp(), torch.randn(5, 6), torch.randn(5, 4)
    model, mse = export_mlp(module), losses.MSELoss()
    accessor = build(model, Forward(lambda name: [mse(name), mse(name), name]), "output")
    assert accessor.model is model
    assert (names(model.graph.input), names(model.graph.initializer)) == (["input", "target"], PARAMETERS)
    loss = F.mse_loss(module(x), target)
    torch.testing.assert_close(run(model, {"input": x, "target": target}), [loss, loss, module(x)])


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("MSELoss", {}),
        ("L1Loss", {}),
        ("BCEWithLogitsLoss", {}),
        ("BCEWithLogitsLoss", {"weight": WEIGHTS, "pos_weight": WEIGHTS.flip(0)}),
        ("CrossEntropyLoss", {}),
        ("CrossEntropyLoss", {"weight": WEIGHTS}),
        ("CrossEntropyLoss", {"ignore_index": 1}),
        ("CrossEntropyLoss", {"weight": WEIGHTS, "ignore_index": -100}),
    ],
)
def test_loss_and_gradients(name, options, reduction):
    module, x = mlp(), torch.randn(5, 6, requires_grad=True)
    model = export_mlp(module)
    given = {key: value.numpy() if torch.is_tensor(value) else value for key, value in options.items()}
    block = WithLoss(getattr(losses, name)(reduction=reduction, **given))
    block.requires_grad("input")
    build(model, block, "output")
    if name == "CrossEntropyLoss":
        target = torch.tensor([0, 3, options.get("ignore_index", 1), 2, 2])
        feeds = {"input": x, "labels": target.int()}
    else:
        target = torch.randn(5, 4)
        feeds = {"input": x, "target": target}
    expected = getattr(nn, name)(reduction=reduction, **options)(module(x), target)
    assert_matches(step(model, block, feeds), expected, dict(module.named_parameters()) | {"input": x})


def gradient_of_input(loss, x, dtype=TensorProto.FLOAT, opset=14, **feeds):
    model, block = inputs_only(dtype, x=["N", *x.shape[1:]]), WithLoss(loss)
    model.opset_import[1].version = opset
    block.requires_grad("x")
    build(model, block, "x")
    return step(model, block, {"x": x} | feeds)


@pytest.mark.parametrize("opset", [11, 14, 21])
def test_cross_entropy_of_images(opset):
    x, labels = torch.randn(2, 4, 3, 5, requires_grad=True), torch.randint(4, (2, 3, 5))
    actual = gradient_of_input(losses.CrossEntropyLoss(WEIGHTS), x, opset=opset, labels=labels.int())
    assert_matches(actual, F.cross_entropy(x, labels, WEIGHTS), {"x": x})


@pytest.mark.parametrize("name", ["MSELoss", "L1Loss", "BCEWithLogitsLoss", "CrossEntropyLoss"])
@pytest.mark.parametrize(
    ("dtype", "kind"), [(torch.float32, TensorProto.FLOAT), (torch.float64, TensorProto.DOUBLE)]
)
def test_losses_at_zero_and_at_extremes(name, dtype, kind):
    x = torch.tensor([[-200, 0, 200], [0, 0, 0], [1e4, -1e4, 3]], dtype=dtype, requires_grad=True)
    target = torch.tensor([0, 1, 1]) if name == "CrossEntropyLoss" else torch.eye(3, dtype=dtype)
    feeds = {"labels": target.int()} if name == "CrossEntropyLoss" else {"target": target}
    actual = gradient_of_input(getattr(losses, name)(), x, kind, **feeds)
    assert_matches(actual, getattr(nn, name)()(x, target), {"x": x})


@pytest.mark.parametrize("labels", [[0, 3], [0, -1], [0], [0, 1, 2]])
def test_labels_that_do_not_fit_fail_the_run(labels):
    with pytest.raises(Exception, match=r"GatherElements|Reshape"):
        gradient_of_input(losses.CrossEntropyLoss(), torch.randn(2, 3), labels=np.int32(labels))


class TwoHeads(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.head, self.scale = mlp(), nn.Linear(4, 3), nn.Parameter(torch.tensor(1.5))

    def forward(self, x):
        hidden = self.body(x)
        return hidden * self.scale, self.head(hidden)


def test_a_weighted_sum_of_two_losses():
    def weighted(first, second):
        loss, mul = losses.CrossEntropyLoss(), blocks.Mul()
        return blocks.Add()(
            mul(blocks.Constant(0.3)(), loss(first, labels_name="labels1")),
            mul(blocks.Constant(0.7)(), loss(second, labels_name="labels2")),
        )

    module, x, labels = TwoHeads(), torch.randn(5, 6), torch.randint(3, (2, 5))
    model, block = export(module, {"input": x}, outputs=("a", "b")), WithLoss(weighted)
    build(model, block, "a", "b")
    a, b = module(x)
    expected = 0.3 * F.cross_entropy(a, labels[0]) + 0.7 * F.cross_entropy(b, labels[1])
    actual = step(model, block, {"input": x, "labels1": labels[0].int(), "labels2": labels[1].int()})
    assert_matches(actual, expected[None], dict(module.named_parameters()))


@pytest.mark.parametrize("keep_initializers_as_inputs", [False, True])
def test_the_order_of_inputs_and_outputs_with_a_frozen_parameter(keep_initializers_as_inputs):
    module, x, target = mlp(), torch.randn(5, 6, requires_grad=True), torch.randn(5, 4, requires_grad=True)
    model = export_mlp(module, keep_initializers_as_inputs=keep_initializers_as_inputs)
    originals = copy.deepcopy(list(model.graph.initializer))
    block = WithLoss(lambda name: (losses.MSELoss()(name), name))
    for name, value in [("target", True), ("input", True), ("2.bias", True), ("0.bias", False)]:
        block.requires_grad(name, value)
    accessor = build(model, block, "output")

    wrt = ["0.weight", "2.weight", "2.bias", "input", "target"]
    forward = ["input", "target", *PARAMETERS]
    assert names(model.graph.input) == [
        *forward,
        *(f"{n}_grad.accumulation.buffer" for n in wrt),
        "lazy_reset_grad",
    ]
    assert names(model.graph.output)[1:] == ["output", *(f"{n}_grad.accumulation.out" for n in wrt)]
    assert names(accessor.eval_model.graph.input) == forward
    assert names(accessor.eval_model.graph.output) == names(model.graph.output)[:2]
    assert not model.graph.initializer
    assert block.parameters() == ([originals[0], *originals[2:]], [originals[1]])
    leaves = dict(module.named_parameters()) | {"input": x, "target": target}
    actual = step(model, block, {"input": x, "target": target})
    assert_matches(actual, F.mse_loss(module(x), target), {name: leaves[name] for name in wrt})


def test_gradients_add_to_the_buffers_unless_reset():
    model, block = export_mlp(), WithLoss(losses.MSELoss())
    build(model, block, "output")
    feeds = {"input": torch.randn(5, 6), "target": torch.randn(5, 4)}
    fresh, added = step(model, block, feeds)[1], step(model, block, feeds, reset=False, fill=2)[1]
    torch.testing.assert_close(added, {name: gradient + 2 for name, gradient in fresh.items()})


@pytest.mark.parametrize("max_norm", [0.5, 100])
def test_clip_grad_norm(max_norm):
    shapes = {"a": [3, 4], "b": [5], "c": []}
    model = inputs_only(**shapes)
    build(model, Forward(onnxblock.optim.ClipGradNorm(max_norm)), *shapes)
    parameters = [torch.zeros(shape) for shape in shapes.values()]
    for parameter in parameters:
        parameter.grad = torch.randn_like(parameter)
    actual = run(model, {name: p.grad for name, p in zip(shapes, parameters, strict=True)})
    nn.utils.clip_grad_norm_(parameters, max_norm)
    torch.testing.assert_close(actual, [parameter.grad for parameter in parameters])


@pytest.mark.parametrize(("max_norm", "decay"), [(None, 0), (0.1, 0), (0.1, 0.5)])
def test_adamw_trains_as_pytorch_does(max_norm, decay):
    module, x, lr, eps = TwoHeads(), torch.randn(5, 6), 0.01, 1e-6
    model, block = export(module, {"input": x}, outputs=("a", "b")), WithLoss(losses.MSELoss())
    block.requires_grad("body.0.bias", False)
    build(model, block, "a")
    clip = max_norm and onnxblock.optim.ClipGradNorm(max_norm)
    with onnxblock.onnx_model() as accessor:
        flag = onnxblock.optim.AdamW(weight_decay=decay, clip_grad=clip)(block.parameters())
    weights, state = arrays(block.parameters()[0]), ["params", "first_order_moments", "second_order_moments"]
    graph, optimize = accessor.model.graph, session(accessor.model)
    assert names(graph.input) == ["learning_rate", "step", *state, *(f"{name}_grad" for name in weights)]
    assert names(graph.output) == [flag, *(f"updated_{name}" for name in state)]

    parameters = [module.get_parameter(name) for name in weights]
    reference = torch.optim.Adam(parameters, lr)
    sequences = [list(weights.values()), *[[np.zeros_like(w) for w in weights.values()]] * 2]
    for t in range(1, 5):
        target = torch.randn(5, 4)
        current = dict(zip(weights, sequences[0], strict=True))
        gradients = step(model, block, current | {"input": x, "target": target})[1]
        feeds = {
            "learning_rate": np.float32([lr]),
            "step": np.int64([t]),
            **dict(zip(state, sequences, strict=True)),
        }
        done, *sequences = optimize.run(
            None, feeds | {f"{name}_grad": g.numpy() for name, g in gradients.items()}
        )

        loss = F.mse_loss(module(x)[0], target)
        for p, g in zip(
            parameters, torch.autograd.grad(loss, parameters, materialize_grads=True), strict=True
        ):
            p.grad = g
        if max_norm:
            nn.utils.clip_grad_norm_(parameters, max_norm)
        # PyTorch adds eps after the bias correction, and its AdamW decays before the step.
        reference.param_groups[0]["eps"] = eps / (1 - 0.999**t) ** 0.5
        reference.step()
        for p in parameters:
            p.data *= 1 - lr * decay
        assert (done.tolist(), done.dtype) == ([1], np.int64)
        torch.testing.assert_close([torch.from_numpy(w) for w in sequences[0]], [p.data for p in parameters])


def test_blocks_need_exactly_one_selected_model():
    with pytest.raises(RuntimeError, match="only inside"):
        blocks.Neg()("x")
    with onnxblock.onnx_model(), pytest.raises(RuntimeError, match="nested"), onnxblock.onnx_model():
        pass
    with pytest.raises(RuntimeError, match="only inside"):
        blocks.Neg()("x")


def asking_for(name):
    block = WithLoss(losses.MSELoss())
    block.requires_grad(name)
    return block


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: losses.MSELoss("average"), "Reduction 'average'"),
        (lambda: losses.MSELoss()("outptu"), "no value named 'outptu'"),
        (lambda: losses.CrossEntropyLoss([1, 2])("output"), "4 class weights"),
        (lambda: losses.CrossEntropyLoss()("output", "input"), "class indices"),
        (lambda: asking_for("0.wieght")("output"), "0.wieght"),
        (lambda: asking_for("input").parameters(), "only after"),
        (lambda: Forward(lambda: None)(), "must return a name"),
        (lambda: onnxblock.optim.AdamW()(None), "pair"),
        (lambda: onnxblock.optim.AdamW()(([], [])), "at least one"),
        (lambda: onnxblock.optim.AdamW()(([TensorProto(data_type=1)], [])), "empty model"),
    ],
)
def test_misuse_is_explained(action, message):
    with onnxblock.onnx_model(export_mlp()), pytest.raises(RuntimeError, match=message):
        action()
