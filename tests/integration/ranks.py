"""What each of two ranks does under torchrun. It prints a line for each check that holds."""

import copy
import os
import sys
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from networks import batch, gradients, loss_of, mlp, step, train, weights
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel

import torch_ort

RANK = int(os.environ.get("RANK", "0"))


def collectives(device):
    def mine():
        return torch.tensor([1.0, 2.0]).to(device) + 10 * RANK  # Still queued at the collective.

    def empty(size=2):
        return torch.zeros(size, device=device)

    dist.all_reduce(x := mine())
    assert x.tolist() == [12, 14]
    dist.all_reduce(x := mine().long(), dist.ReduceOp.MAX)
    assert x.tolist() == [11, 12]
    dist.broadcast(x := torch.nn.Parameter(mine()), src=1)
    assert x.tolist() == [11, 12]
    dist.reduce(x := mine(), dst=0)
    assert RANK == 1 or x.tolist() == [12, 14]
    dist.all_gather(parts := [empty(), empty()], mine())
    assert torch.cat(parts).tolist() == [1, 2, 11, 12]
    dist.all_gather_single(x := empty(4), mine())
    assert x.tolist() == [1, 2, 11, 12]
    dist.gather(mine(), parts := [empty(), empty()] if RANK == 0 else None)
    assert RANK == 1 or torch.cat(parts).tolist() == [1, 2, 11, 12]
    dist.scatter(x := empty(), [mine(), -mine()] if RANK == 0 else None, src=0)
    assert x.tolist() == [[1, 2], [-1, -2]][RANK]
    dist.reduce_scatter_single(x := empty(1), mine())
    assert x.item() == [12, 14][RANK]
    dist.all_to_all_single(x := empty(), mine())
    assert x.tolist() == [[1, 11], [2, 12]][RANK]
    dist.all_gather_object(objects := [None, None], {"rank": RANK})
    assert objects == [{"rank": 0}, {"rank": 1}]
    dist.barrier()


def views_and_inference_tensors(device):
    with torch.inference_mode():
        x = torch.ones(2, 2, device=device)
        dist.all_reduce(x[:, 1])
    assert x.tolist() == [[1, 2], [1, 2]]


def asynchronous_work(device):
    x = torch.ones(2, device=device)
    work = dist.all_reduce(x, async_op=True)
    assert work.get_future().wait()[0] is x
    x += 1
    work.wait()
    assert x.tolist() == [3, 3]
    # Both ranks receive first, which would hang if either call blocked.
    received = torch.zeros(2, device=device)
    for work in [dist.irecv(received, 1 - RANK), dist.isend(x + RANK, 1 - RANK)]:
        work.wait()
    assert received.tolist() == [4 - RANK] * 2


def named_backends(device):
    for backend in (None, "gloo", "cpu:gloo", "ort:gloo"):
        group = dist.new_group(backend=backend)
        for where in (device, "cpu"):
            dist.all_reduce(x := torch.ones(1, device=where), group=group)
            assert x.item() == 2
        dist.destroy_process_group(group)


def half_of(data):
    return [x.chunk(2)[RANK] for x in data]


def ddp_gets_the_gradients_of_the_whole_batch(device):
    for options in ({}, {"gradient_as_bucket_view": True}, {"find_unused_parameters": True}):
        # The ranks start apart, and DDP must give both the weights of rank 0.
        model, whole = DistributedDataParallel(mlp(RANK).to(device), **options), mlp(0)
        optimizers = [torch.optim.SGD(m.parameters(), lr=0.1) for m in (model, whole)]
        for i in range(4):
            step(model, optimizers[0], half_of(batch(i)))
            step(whole, optimizers[1], batch(i))
            torch.testing.assert_close(gradients(model), gradients(whole))
        torch.testing.assert_close(weights(model.module), weights(whole))


def ddp_with_accumulation_and_a_hook(device):
    model, whole = DistributedDataParallel(mlp().to(device), device_ids=[device.index]), mlp()
    model.register_comm_hook(None, allreduce_hook)
    with model.no_sync():
        loss_of(model, half_of(batch(0))).backward()
    loss_of(model, half_of(batch(1))).backward()
    (loss_of(whole, batch(0)) + loss_of(whole, batch(1))).backward()
    torch.testing.assert_close(gradients(model), gradients(whole))


def sync_batch_norm(device):
    for affine in (True, False):
        whole = torch.nn.Sequential(torch.nn.Conv1d(2, 3, 1), torch.nn.BatchNorm1d(3, affine=affine))
        model = torch.nn.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(whole)).to(device)
        model = DistributedDataParallel(model, device_ids=[device.index])
        x, target = torch.randn(5, 2, 4), torch.randn(5, 3, 4)
        x_here, target_here = (half.to(device) for half in half_of([x, target]))  # Of three rows and two.
        (model(x_here) * target_here).tanh().sum().backward()
        ((whole(x) * target).tanh().sum() / 2).backward()
        torch.testing.assert_close(gradients(model), gradients(whole))
        torch.testing.assert_close(weights(model.module), weights(whole))


def fully_sharded(device):
    with torch.ort.device(device):
        model = fully_shard(mlp().to(device), mesh=init_device_mesh("ort", (2,)))
        assert train(model) == pytest.approx(train(mlp()), rel=1e-5)


def trainer(device):
    from test_transformers import fit, gpt2  # Slow to import, so not for every run that collects tests.

    model, rows = gpt2(), []
    model.get_input_embeddings().register_forward_pre_hook(lambda _, ids: rows.append(ids[0].tolist()))
    with torch.ort.device(device):
        _, seen = fit(model, sys.argv[1], save_strategy="no")
    assert seen == {("ort", torch.float32)}
    # Each rank has rows of its own, so only shared gradients keep the weights alike.
    dist.all_gather_object(both := [None, None], (weights(model), rows[0]))
    torch.testing.assert_close(both[0][0], both[1][0], rtol=0, atol=0)
    assert both[0][1] != both[1][1]


def accelerator(device):
    from accelerate import Accelerator
    from accelerate.state import AcceleratorState
    from accelerate.utils import patch_environment

    AcceleratorState._reset_state(reset_partial_state=True)
    with patch_environment(accelerate_use_cpu="true", accelerate_torch_device="ort"):
        model, whole = Accelerator().prepare(mlp(RANK)), mlp(0)
    assert next(model.parameters()).device == device
    loss_of(model, half_of(batch())).backward()
    loss_of(whole, batch()).backward()
    torch.testing.assert_close(gradients(model), gradients(whole))


def survivor_gets_an_error(device):
    model = DistributedDataParallel(mlp().to(device))
    loss = loss_of(model, batch())
    dist.barrier()
    if RANK == 1:
        os._exit(0)  # With any other status torchrun would stop the survivor itself.
    with pytest.raises(RuntimeError, match=r"Connection (closed|reset)|Broken pipe"):
        loss.backward()
    with pytest.raises(RuntimeError):
        dist.all_reduce(torch.ones(1, device=device))
    assert (torch.ones(1, device=device) + 1).item() == 2


CHECKS = [
    collectives,
    views_and_inference_tensors,
    asynchronous_work,
    named_backends,
    ddp_gets_the_gradients_of_the_whole_batch,
    ddp_with_accumulation_and_a_hook,
    sync_batch_norm,
]
RUNS = [(check, f"ort:{index}") for index in (0, 1) for check in CHECKS]
RUNS += [(check, "ort:0") for check in (fully_sharded, trainer, accelerator, survivor_gets_an_error)]

if __name__ == "__main__":
    torch_ort.register_provider_library("TestExecutionProvider", torch_ort.testing.provider_library_path())
    torch_ort.set_device(1, "TestExecutionProvider", {"quiet": "1"})
    dist.init_process_group(timeout=timedelta(seconds=120))
    for check, device in RUNS:
        torch.manual_seed(0)
        with torch_ort.strict():
            check(torch.device(device))
        os.write(1, f"rank {RANK}: {check.__name__} on {device}\n".encode())
