"""Whole models, from both of PyTorch's exporters and from skl2onnx, against PyTorch."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from onnxblock_support import WithLoss, arrays, assert_matches, build, export, mlp, run, step
from torch import nn

from torch_ort.training import onnxblock


def conv_net():
    return nn.Sequential(
        nn.Conv2d(2, 4, 3, padding=1, bias=False),
        nn.BatchNorm2d(4),
        nn.ReLU(),
        nn.MaxPool2d(3, 2, 1),
        nn.Conv2d(4, 6, 3, stride=2, padding=1, groups=2),
        nn.ReLU6(),
        nn.AvgPool2d(2),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(6, 4),
    )


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.TransformerEncoderLayer(8, 2, 16, dropout=0, activation="gelu", batch_first=True)
        self.head = nn.Linear(8, 4)

    def forward(self, x):
        return self.head(self.layer(x).mean(1))


class Decoder(nn.Module):
    """Attention written by hand, with the reshaping that such code has."""

    def __init__(self):
        super().__init__()
        self.norm, self.qkv, self.head = nn.LayerNorm(8), nn.Linear(8, 24), nn.Linear(8, 4)

    def forward(self, x):
        batch, length, width = x.shape
        q, k, v = (t.view(batch, length, 2, 4).transpose(1, 2) for t in self.qkv(self.norm(x)).split(8, 2))
        future = torch.ones(length, length).tril() == 0
        attention = (q @ k.transpose(-1, -2) / 2).masked_fill(future, -torch.inf).softmax(-1)
        a, b = (attention @ v).transpose(1, 2).reshape(batch, length, width).chunk(2, -1)
        y = torch.cat([F.silu(a) * b, F.gelu(b, approximate="tanh")], -1)
        return self.head(y[:, -1] + y[:, :1].squeeze(1) + y.max(1).values)


class Bert(nn.Module):
    def __init__(self):
        transformers = pytest.importorskip("transformers")
        super().__init__()
        config = transformers.BertConfig(
            vocab_size=20,
            hidden_size=8,
            num_hidden_layers=2,
            num_attention_heads=2,
            intermediate_size=16,
            max_position_embeddings=16,
            hidden_dropout_prob=0,
            attention_probs_dropout_prob=0,
            initializer_range=0.3,
            num_labels=4,
        )
        self.bert = transformers.BertForSequenceClassification(config)

    def forward(self, tokens, mask):
        return self.bert(tokens, attention_mask=mask).logits


def sentences(batch):
    length = batch + 4
    # Token 0 is padding, whose embedding PyTorch leaves untrained: ONNX has no way to say so.
    mask = torch.arange(length) < torch.randint(1, length, (batch, 1))
    return {"tokens": torch.randint(1, 20, (batch, length)), "mask": mask.long()}


MODELS = {
    "mlp": (mlp, lambda batch: {"input": torch.randn(batch, 6)}),
    "conv": (conv_net, lambda batch: {"input": torch.randn(batch, 2, 14, 15)}),
    "encoder": (Encoder, lambda batch: {"input": torch.randn(batch, 5, 8)}),
    "decoder": (Decoder, lambda batch: {"input": torch.randn(batch, 5, 8)}),
    "bert": (Bert, sentences),
}


@pytest.mark.parametrize(
    ("name", "dynamo", "opset"),
    [
        *[("mlp", False, opset) for opset in (11, 13, 20)],
        *[("conv", False, opset) for opset in (12, 14, 17)],
        *[(name, False, opset) for name in ("encoder", "decoder", "bert") for opset in (14, 20)],
        *[(name, True, 20) for name in MODELS],
    ],
)
def test_loss_and_gradients_match_pytorch(name, dynamo, opset):
    torch.manual_seed(0)
    make, inputs = MODELS[name]
    module, dynamic = make(), ("batch", "length") if name == "bert" else ("batch",)
    options = {"optimize": False} if dynamo else {}
    if dynamo:
        module.eval()  # This exporter writes batch norm in its inference form, whatever the mode.
    model = export(module, inputs(2), dynamo, opset, dynamic=dynamic, **options)
    block = WithLoss(onnxblock.loss.CrossEntropyLoss())
    accessor = build(model, block, "output")
    assert model.opset_import[0].version == opset

    for batch in (3, 1):
        data, labels = inputs(batch), torch.randint(4, (batch,))
        loss = F.cross_entropy(module(*data.values()), labels)
        feeds = data | {"labels": labels.int()}
        assert_matches(step(model, block, feeds), loss, dict(module.named_parameters()))
    trainable, frozen = block.parameters()
    torch.testing.assert_close(run(accessor.eval_model, arrays(trainable + frozen) | feeds), [loss.detach()])


def test_batch_norm_statistics_follow_the_training_data_alone():
    module = conv_net()
    model = export(module, MODELS["conv"][1](2))
    block = WithLoss(onnxblock.loss.MSELoss())
    accessor = build(model, block, "output")
    statistics = arrays(block.parameters()[1])
    assert list(statistics) == ["1.running_mean", "1.running_var"]

    feeds = MODELS["conv"][1](3) | {"target": torch.randn(3, 4)} | statistics
    run(accessor.eval_model, arrays(block.parameters()[0]) | feeds)
    torch.testing.assert_close(statistics, arrays(block.parameters()[1]))
    mean = torch.from_numpy(statistics["1.running_mean"])
    expected = 0.9 * mean + 0.1 * module[0](feeds["input"]).mean((0, 2, 3))
    step(model, block, feeds)
    torch.testing.assert_close(mean, expected)


@pytest.mark.parametrize(
    ("module", "options", "advice"),
    [
        (mlp(), {"do_constant_folding": True}, "do_constant_folding=False"),
        (mlp(), {"dynamo": True, "opset": 20}, "optimize=False"),
        (
            nn.Sequential(nn.LayerNorm(6), nn.LayerNorm(6)),
            {"training": torch.onnx.TrainingMode.EVAL},
            "TRAINING",
        ),
    ],
)
def test_an_export_meant_for_inference_is_warned_of(module, options, advice):
    model = export(module.eval(), {"input": torch.randn(2, 3, 6)}, **options)
    with pytest.warns(UserWarning, match=advice):
        build(model, WithLoss(onnxblock.loss.MSELoss()), "output")


@pytest.mark.filterwarnings("ignore:Stochastic Optimizer")
def test_a_scikit_learn_pipeline():
    skl2onnx = pytest.importorskip("skl2onnx")
    from sklearn.neural_network import MLPRegressor
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    torch.manual_seed(0)
    x, y = torch.randn(9, 3) * 3, torch.randn(9, 1)
    scaler, net = StandardScaler(), MLPRegressor(hidden_layer_sizes=4, activation="tanh", max_iter=2)
    model = skl2onnx.to_onnx(make_pipeline(scaler, net).fit(x.numpy(), y[:, 0]), x.numpy(), target_opset=15)
    block = WithLoss(onnxblock.loss.MSELoss())
    block.requires_grad("X")
    build(model, block, "variable")

    leaves = {name: torch.tensor(a, requires_grad=True) for name, a in arrays(block.parameters()[0]).items()}
    w1, b1, w2, b2 = leaves.values()
    scaled = (x.requires_grad_() - torch.tensor(np.float32(scaler.mean_))) / torch.tensor(
        np.float32(scaler.scale_)
    )
    loss = F.mse_loss((scaled @ w1 + b1).tanh() @ w2 + b2, y)
    assert_matches(step(model, block, {"X": x, "target": y}), loss, leaves | {"X": x})
