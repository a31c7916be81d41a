"""Importing the package harms no program, whenever it comes."""

import pytest
import torch
from helpers import run_python

BACKWARD = """
    import os, threading, torch

    def gradient(device):
        x = torch.ones(2, device=device, requires_grad=True)
        torch.utils.checkpoint.checkpoint(torch.square, x, use_reentrant=True).sum().backward()
        return x.grad.tolist()

    import torch.utils.checkpoint
"""


@pytest.mark.parametrize("order", ["gradient('cpu'); import torch_ort", "import torch_ort; gradient('cpu')"])
def test_the_device_trains_after_a_backward_pass_on_cpu(order):
    code = f"""
    {order}
    torch_ort.set_device(3, "CPUExecutionProvider")
    found = []
    thread = threading.Thread(target=lambda: found.append(gradient("ort:3")))
    thread.start()
    thread.join()
    assert [*found, gradient("ort"), gradient("cpu")] == [[2, 2]] * 3
    """
    run_python(BACKWARD + code)


def test_a_program_on_cpu_can_still_fork_after_a_backward_pass():
    code = """
    import torch_ort
    gradient("cpu")
    if os.fork() == 0:
        os._exit(gradient("cpu") != [2, 2])
    assert os.wait()[1] == 0
    """
    run_python(BACKWARD + code)


def test_pytorchs_decompositions_stay_as_they_are():
    """Where `CI` is set, Inductor checks them as it loads."""
    code = """
        import torch._decomp, torch._refs

        before = {kind: dict(table) for kind, table in torch._decomp.global_decomposition_table.items()}
        import torch_ort

        assert before == torch._decomp.global_decomposition_table
        import torch._inductor.lowering
    """
    run_python(code, env={"CI": "true"})


def test_the_first_use_of_a_gpu_is_warned_that_it_cannot_train():
    code = """
        import torch, torch_ort, warnings

        with warnings.catch_warnings(record=True) as seen:
            for call, _ in torch.cuda._queued_calls:  # What PyTorch runs once CUDA has started.
                if "torch_ort" in getattr(getattr(call, "func", None), "__module__", ""):
                    call()
        print(*(warning.message for warning in seen))
    """
    done = run_python(code)
    assert "A backward pass on cuda will fail" in done.stdout and "backward" not in done.stderr


@pytest.mark.parametrize("where", ["cpu", "ort"])
def test_data_parallel_leaves_a_model_where_it_is(where):
    model, x = torch.nn.Linear(4, 2).to(where), torch.ones(3, 4, device=where)
    assert torch.nn.DataParallel(model)(x).equal(model(x)) and model.weight.device.type == where
