"""What the tests of providers share."""

import contextlib
import copy
import ctypes
from collections import Counter

import torch

import torch_ort

HEAVY = ("Conv", "Gemm", "MatMul")


def counter(name):
    function = ctypes.CDLL(torch_ort.testing.provider_library_path()).TestExecutionProviderCounter
    function.restype = ctypes.c_int64
    return function(name.encode())


@contextlib.contextmanager
def counted(*names):
    """Gives a dictionary that afterwards holds by how much each counter of the test provider rose."""
    before, rises = {name: counter(name) for name in names}, {}
    yield rises
    rises.update({name: counter(name) - before[name] for name in names})


def bound(provider="TestExecutionProvider", **options):
    """A device on an instance that has built nothing."""
    torch_ort.clear_training_ep_instances()
    torch_ort.set_device(1, provider, options | ({"quiet": 1} if provider.startswith("Test") else {}))
    return torch_ort.device(1)


def as_gpu(**options):
    return bound(all_ops=1, halves=1, stream=1, **options)


def nodes(graphs):
    """Those that the provider took, and those that it left."""
    return [sum((getattr(g, side) for g in graphs), Counter()) for side in ("provider_nodes", "cpu_nodes")]


def pair(model, device):
    return model.eval(), copy.deepcopy(model).to(device)


@torch.no_grad()
def inferred(model, device, *inputs):
    """Its first output on the host, and the graphs that ran."""
    with torch_ort.strict(), torch_ort.capture(whole=False) as graphs:
        output = model(*(x.to(device) for x in inputs))
        output = (output if isinstance(output, torch.Tensor) else output[0]).cpu()
    return output, graphs


def conv_net():
    from torch import nn

    block = [nn.Conv2d(3, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU(), nn.MaxPool2d(2)]
    block += [nn.Conv2d(16, 32, 3, 2), nn.BatchNorm2d(32), nn.ReLU6(), nn.Conv2d(32, 32, 3, groups=32)]
    return nn.Sequential(*block, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, 10))


def images(count):
    return (torch.randn(count, 3, 16, 16),)


def bert():
    import transformers

    sizes = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 128}
    return transformers.BertModel(transformers.BertConfig(vocab_size=500, initializer_range=0.1, **sizes))


def sentences(count):
    mask = torch.ones(count, 12, dtype=torch.int64)
    mask[0, 7:] = 0
    return torch.randint(500, mask.shape), mask
