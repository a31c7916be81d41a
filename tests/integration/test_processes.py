import multiprocessing

import pytest
import torch
from helpers import run_python
from networks import mlp, train
from torch.utils.data import DataLoader

pytestmark = pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")


def in_child(method, function, *args):
    with multiprocessing.get_context(method).Pool(1) as pool:
        return pool.apply_async(function, args).get(timeout=120)


def train_on_ort():
    return train(mlp().to("ort"))


def test_forked_data_loader_workers(device):
    w = torch.ones(8, 8, device=device, requires_grad=True)
    (w @ w).sum().backward()  # Starts every thread, and leaves ops queued over the fork.
    options = {"num_workers": 2, "multiprocessing_context": "fork", "pin_memory": True, "timeout": 60}
    batches = DataLoader(torch.ones(4, 8), batch_size=2, **options)
    assert sum((rows.to(device) @ w).sum().item() for rows in batches) == 256
    assert w.grad.tolist() == [[16] * 8] * 8


inherited = {}


def use_inherited(how):
    uses = {
        "create": lambda x: torch.ones(2, device="ort"),
        "compute": lambda x: x + 1,
        "read": torch.Tensor.tolist,
        "synchronize": lambda x: torch.ort.synchronize(),
    }
    uses[how](inherited.pop("x"))


@pytest.mark.parametrize("how", ["create", "compute", "read", "synchronize"])
def test_forked_child_is_told_to_spawn(how, monkeypatch):
    monkeypatch.setitem(inherited, "x", torch.ones(2).to("ort") * 2)
    with pytest.raises(RuntimeError, match=r"forked subprocess.*'spawn'"):
        in_child("fork", use_inherited, how)
    assert inherited["x"].tolist() == [2, 2]


def test_spawned_child_trains():
    assert in_child("spawn", train_on_ort) == pytest.approx(train(mlp()), rel=1e-5)


def test_import_leaves_cpu_programs_alone():
    code = """
        import os, sys, torch

        def train():
            torch.manual_seed(0)
            model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Dropout(), torch.nn.Linear(8, 1))
            optimizer = torch.optim.AdamW(model.parameters())
            for _ in range(3):
                model(torch.randn(5, 4)).square().mean().backward()
                optimizer.step()
            return [p.tolist() for p in model.parameters()]

        state = dict(os.environ), torch.get_num_threads(), torch.get_rng_state().tolist()
        exec(sys.argv[1])
        assert state == (dict(os.environ), torch.get_num_threads(), torch.get_rng_state().tolist())
        assert not {"onnx", "onnxruntime", "transformers", "lightning", "torch._dynamo"} & set(sys.modules)
        print(train())
        if "torch_ort" in sys.modules:
            torch.accelerator.empty_cache()
        assert "libonnxruntime" not in open("/proc/self/maps").read()
    """
    assert run_python(code, "import torch_ort").stdout == run_python(code, "pass").stdout


def test_a_child_forked_after_a_step_can_run_parallel_host_ops():
    code = """
        import os, signal, torch, torch_ort

        weight, host = torch.eye(512, device="ort"), torch.ones(512, 512)
        for _ in range(12):
            ((host * 2).to("ort") @ weight).sum().item()
        if os.fork() == 0:
            signal.alarm(20)
            os._exit(int((host * 2).mean() != 2))
        assert os.wait()[1] == 0
    """
    run_python(code)
