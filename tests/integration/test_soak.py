"""Long runs leave memory and threads flat. `make soak` runs them whole, `make test` a hundredth of them."""

import os
import random

import psutil
import torch
from networks import batch, mlp, step

PERCENT = int(os.environ.get("SOAK_PERCENT", "1"))
MB = 1 << 20


def learnable(size):
    inputs, _ = batch(size=size)
    return inputs, inputs[:, :4].argmax(1)


def assert_flat(device, sizes):
    model = mlp(dropout=0.1, width=128).to(device)
    optimizer = torch.optim.AdamW(model.parameters())
    process = psutil.Process()

    def run(sizes):
        losses = [step(model, optimizer, learnable(size)) for size in sizes]
        torch.ones(MB).sum()  # The device ends PyTorch's idle threads. This brings them back for each count.
        return losses[-1], process.memory_info().rss, process.num_threads()

    first_loss, memory, threads = run([32] * 10)
    tensors = torch.ort.memory_allocated(device)
    _, memory_after, threads_after = run(sizes)
    growth = (memory_after - memory) / MB
    print(f"\n{device}, {len(sizes)} steps: {growth:+.1f} MB, {threads} then {threads_after} threads")
    assert growth < 100
    assert threads_after <= threads
    assert torch.ort.memory_allocated(device) <= tensors
    assert run([32])[0] < first_loss


def test_many_steps(device):
    assert_flat(device, [32] * (1000 * PERCENT))


def test_many_batch_sizes(device):
    sizes = [*range(1, 15 * PERCENT + 1)] * 2
    random.Random(0).shuffle(sizes)
    assert_flat(device, sizes)
