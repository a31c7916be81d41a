"""The small model and training loop that the integration tests share."""

import torch
import torch.nn.functional as F
from torch import nn

import torch_ort


def mlp(seed=0, dropout=0.0, width=16):
    """Its weights come from a generator of its own, so threads can make one each."""
    model = nn.Sequential(nn.Linear(8, width), nn.ReLU(), nn.Dropout(dropout), nn.Linear(width, 4))
    generator = torch.Generator().manual_seed(seed)
    for parameter in model.parameters():
        nn.init.uniform_(parameter, -0.4, 0.4, generator)
    return model


def batch(seed=0, size=8):
    generator = torch.Generator().manual_seed(seed)
    return torch.randn(size, 8, generator=generator), torch.randint(4, (size,), generator=generator)


def loss_of(model, data):
    device = next(model.parameters()).device
    return F.cross_entropy(model(data[0].to(device)), data[1].to(device))


def step(model, optimizer, data):
    optimizer.zero_grad()
    loss = loss_of(model, data)
    loss.backward()
    optimizer.step()
    return loss.item()


def train(model, steps=4):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    return [step(model, optimizer, batch(i)) for i in range(steps)]


def gradients(model):
    return [parameter.grad.cpu() for parameter in model.parameters()]


def weights(model):
    return {name: value.cpu() for name, value in model.state_dict().items()}


def runs_so_far():
    """Unlike `torch_ort.stats()`, this leaves the queue as it is."""
    return torch_ort._C.stats()["runs"]
