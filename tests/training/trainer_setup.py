"""A small classifier for ORTTrainer, as a module and as an ONNX model."""

import copy
import io
import warnings

import onnx
import torch
import torch.nn.functional as F
from torch import nn

from torch_ort.training import ORTTrainer, ORTTrainerOptions, optim

DESCRIPTION = {
    "inputs": [("x", ["batch", 6]), ("label", ["batch"])],
    "outputs": [("loss", [], True), ("probability", ["batch", 3])],
}


class Net(nn.Module):
    def __init__(self, inputs=6, hidden=5, classes=3, middle=None):
        super().__init__()
        self.fc1, self.fc2 = nn.Linear(inputs, hidden), nn.Linear(hidden, classes)
        self.middle = middle or nn.ReLU()

    def forward(self, x):
        return self.fc2(self.middle(self.fc1(x)))


class NetWithLoss(Net):
    def forward(self, x, label):
        scores = super().forward(x)
        return F.cross_entropy(scores, label), scores


def batches(count, rows=8, inputs=6, classes=3):
    return [(3 * torch.randn(rows, inputs), torch.randint(classes, (rows,))) for _ in range(count)]


def exported(net, training=False):
    whole = NetWithLoss(net.fc1.in_features, net.fc1.out_features, net.fc2.out_features)
    whole.middle = copy.deepcopy(net.middle)
    whole.load_state_dict(net.state_dict())
    file = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            whole,
            (torch.zeros(2, net.fc1.in_features), torch.zeros(2, dtype=torch.int64)),
            file,
            dynamo=False,
            opset_version=17,
            input_names=["x", "label"],
            output_names=["loss", "probability"],
            dynamic_axes={name: {0: "batch"} for name in ("x", "label", "probability")},
            do_constant_folding=False,
            training=torch.onnx.TrainingMode.TRAINING if training else torch.onnx.TrainingMode.EVAL,
        )
    return onnx.load_from_string(file.getvalue())


def make_trainer(net, config=None, form="module", device="cpu", **options):
    model, loss_fn = (net, F.cross_entropy) if form == "module" else (exported(net, training=True), None)
    options = ORTTrainerOptions({"device": {"id": str(device)}, **options})
    return ORTTrainer(model, DESCRIPTION, config or optim.SGDConfig(lr=0.1), loss_fn, options)
