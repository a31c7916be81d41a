"""docs/deployment.md: from a model on the device to a stock session."""

import re

import numpy as np
import onnxruntime
import pytest
import torch
from helpers import ROOT, run_python
from torch import nn

pytestmark = pytest.mark.filterwarnings("ignore")

TRAIN, EXPORT, RUN = re.findall(r"```python\n(.*?)```", (ROOT / "docs/deployment.md").read_text(), re.DOTALL)


def test_the_page_ends_in_a_process_without_torch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(TRAIN + EXPORT, names := {})
    before = f"import os, sys; os.chdir({str(tmp_path)!r})\n"
    after = "assert not {'torch', 'torch_ort'} & sys.modules.keys(); np.savez('run', images, scores)"
    assert run_python(before + RUN + after).stdout == "[2 2 2 2 2]\n"
    images, scores = map(torch.from_numpy, np.load("run.npz").values())
    torch.testing.assert_close(scores, names["model"](images.to("ort")).cpu())


def train(model, inputs):
    """Leaves the last update in the queue."""
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(3):
        optimizer.zero_grad()
        model(**inputs)[0].square().mean().backward()
        optimizer.step()
    model.eval()


def export(model, inputs, axes, path, dynamo):
    shapes = {"dynamic_shapes" if dynamo else "dynamic_axes": dict.fromkeys(inputs, axes)}
    torch.onnx.export(model, (), path, kwargs=inputs, input_names=list(inputs), dynamo=dynamo, **shapes)


def assert_runs_as(model, inputs, path):
    feeds = {name: x.cpu().numpy() for name, x in inputs.items()}
    actual = onnxruntime.InferenceSession(path).run(None, feeds)[0]
    torch.testing.assert_close(torch.from_numpy(actual), model(**inputs)[0].cpu())


class Convolution(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Conv1d(3, 4, 2), nn.BatchNorm1d(4), nn.ReLU())

    def forward(self, x):
        return (self.layers(x.transpose(1, 2)),)


class Recurrent(nn.Module):
    def __init__(self, kind, batch_first):
        super().__init__()
        self.layers = kind(3, 4, batch_first=batch_first)

    def forward(self, x):
        return self.layers(x)[:1]


def sequences(batch, length):
    return {"x": torch.randn(batch, length, 3).to("ort")}


@pytest.mark.parametrize(
    ("kind", "dynamo"), [(nn.LSTM, True), (nn.GRU, True), (nn.LSTM, False), (nn.GRU, False), (nn.RNN, False)]
)
def test_a_recurrent_layer_keeps_a_dynamic_length(kind, dynamo, tmp_path):
    model, path = Recurrent(kind, batch_first=dynamo).to("ort"), tmp_path / "model.onnx"
    train(model, inputs := sequences(2, 5))
    export(model, inputs, {0: "batch", 1: "length"}, path, dynamo)
    assert_runs_as(model, sequences(3, 7), path)


@pytest.mark.parametrize("dynamo", [True, False])
def test_after_compiled_training(dynamo, tmp_path):
    model, path = Convolution().to("ort"), tmp_path / "model.onnx"
    train(torch.compile(model, backend="ort"), inputs := sequences(2, 5))
    export(model, inputs, {0: "batch", 1: "length"}, path, dynamo)
    assert_runs_as(model, sequences(3, 7), path)


def test_through_torch_export_from_a_providers_own_memory(test_provider, tmp_path):
    device = test_provider
    model, path = Convolution().to(device), tmp_path / "model.onnx"
    train(model, inputs := {"x": torch.randn(2, 5, 3).to(device)})
    program = torch.export.export(model, (), inputs, dynamic_shapes={"x": {0: torch.export.Dim.DYNAMIC}})
    torch.onnx.export(program, (), path)
    assert_runs_as(model, {"x": torch.randn(3, 5, 3).to(device)}, path)


def test_a_decoder_of_transformers(tmp_path):
    import transformers

    def tokens(batch, length):
        mask = torch.arange(length) < length - torch.arange(batch)[:, None]
        return {"input_ids": torch.randint(20, mask.shape).to("ort"), "attention_mask": mask.long().to("ort")}

    config = transformers.GPT2Config(n_layer=1, n_embd=8, n_head=2, vocab_size=20, use_cache=False)
    model, path = transformers.GPT2LMHeadModel(config).to("ort"), tmp_path / "model.onnx"
    train(model, inputs := tokens(2, 5))
    export(model, inputs, {0: "batch", 1: "length"}, path, dynamo=True)
    assert_runs_as(model, tokens(3, 7), path)
