"""The limits of a container, of `ulimit` and of the process's affinity."""

import os

import pytest
from helpers import run_python

from torch_ort import cgroups

GIB = 1 << 30
LAYOUTS = {
    "version 2, limited above": (
        "0::/pod/box",
        [("/", "cgroup2", "rw", "")],
        {
            "pod/memory.max": GIB,
            "pod/box/memory.max": "max",
            "pod/cpu.max": "250000 100000",
            "pod/box/cpu.max": "max 100000",
        },
        (GIB, 3),
    ),
    "version 2, in a namespace": (
        "0::/",
        [("/", "cgroup2", "rw", "")],
        {"memory.max": 2 * GIB, "cpu.max": "50000 100000"},
        (2 * GIB, 1),
    ),
    "version 1, mounted at its own group": (
        "4:memory:/docker/a\n3:cpu,cpuacct:/docker/a\n2:cpuset:/\n0::/",
        [("/docker/a", "cgroup", "rw,memory", "m"), ("/docker/a", "cgroup", "rw,cpu,cpuacct", "c")],
        {"m/memory.limit_in_bytes": GIB, "c/cpu.cfs_quota_us": 200000, "c/cpu.cfs_period_us": 100000},
        (GIB, 2),
    ),
    "version 1, no quota": (
        "1:cpu:/",
        [("/", "cgroup", "rw,cpu", "c")],
        {"c/cpu.cfs_quota_us": -1, "c/cpu.cfs_period_us": 100000},
        (None, None),
    ),
    "none": ("", [], {}, (None, None)),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_the_limits_of_cgroups_are_read(name, tmp_path):
    groups, mounts, files, expected = LAYOUTS[name]
    lines = [
        f"36 27 0:32 {root} {tmp_path / at} rw shared:1 - {kind} x {options}"
        for root, kind, options, at in mounts
    ]
    for path, text in {**files, "cgroup": groups, "mountinfo": "\n".join(lines)}.items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(str(text))
    assert (cgroups.memory_limit(tmp_path), cgroups.processor_limit(tmp_path)) == expected


@pytest.fixture
def _default_threads(monkeypatch):
    for variable in "OMP_NUM_THREADS", "MKL_NUM_THREADS":
        monkeypatch.delenv(variable, raising=False)


@pytest.mark.usefixtures("_default_threads")
@pytest.mark.parametrize(
    ("setting", "threads"),
    [
        ("torch_ort._C.set_limits(None, 1)", 1),
        ("os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])", 1),
        ("torch_ort._C.set_limits(None, 1); torch.set_num_threads(os.cpu_count() + 1)", 1),
        ("os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]); torch.set_num_threads(64)", 1),
        ("torch.set_num_threads(1)", 1),
    ],
)
def test_the_pool_fits_the_processors(setting, threads):
    code = f"import os, torch, torch_ort; {setting}; print(torch_ort._C.thread_count())"
    assert int(run_python(code).stdout) == threads


def test_the_pool_is_not_bound_to_the_core_of_the_main_thread():
    code = """
        import os, torch, torch_ort
        before = set(os.listdir("/proc/self/task"))
        torch.ones(2, device="ort").sum().item()
        print(max(len(os.sched_getaffinity(int(t))) for t in set(os.listdir("/proc/self/task")) - before))
    """
    found = run_python(code, env={"OMP_PROC_BIND": "true", "OMP_NUM_THREADS": "2"})
    assert int(found.stdout) == len(os.sched_getaffinity(0))


def test_the_first_op_keeps_flush_denormal():
    run_python("""
        import torch, torch_ort
        tiny = torch.tensor([1e-40])
        if torch.set_flush_denormal(True):
            torch.ones(2, device="ort").sum().item()
            assert (tiny * 1.0).view(torch.int32).item() == 0
    """)


MEMORY = """
import contextlib, gc, resource, pytest, torch, torch_ort
from torch import nn

def mib(field="VmRSS"):
    return next(int(line.split()[1]) >> 10 for line in open("/proc/self/status") if line.startswith(field))

@contextlib.contextmanager
def ulimit(spare):
    before = resource.getrlimit(resource.RLIMIT_DATA)
    resource.setrlimit(resource.RLIMIT_DATA, ((mib("VmData") + spare) << 20, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, before)

model = nn.Sequential(nn.Linear(64, 4096), nn.ReLU(), nn.Linear(4096, 1))

def step(batch):
    model.zero_grad()
    model(torch.ones(batch, 64).to("ort")).square().mean().backward()
    return model[0].weight.grad.cpu()
"""


def test_a_batch_that_is_too_large_under_ulimit():
    run_python(
        MEMORY
        + """
model.to("ort")
expected = [step(8) for _ in range(3)][-1]
for spare in 20, 200, 450:
    with ulimit(spare):
        with pytest.raises(torch.OutOfMemoryError, match=" out of memory."):
            step(25_000)
        assert step(8).allclose(expected, rtol=1e-5, atol=1e-6)

signal = torch.ones(2**24).to("ort")
with ulimit(100), pytest.warns(match="falls back"), pytest.raises(torch.OutOfMemoryError):
    torch.fft.rfft(signal)
del signal
torch.ort.empty_cache()

weight = nn.Parameter(torch.ones(25_000_000).to("ort"))
weight.grad = torch.ones(25_000_000).to("ort")
optimizer = torch.optim.AdamW([weight])
with ulimit(150), pytest.raises(torch.OutOfMemoryError):
    optimizer.step()
assert not optimizer.state and weight[0].item() == 1
optimizer.step()
assert weight[0].item() == pytest.approx(1 - 1e-3 - 1e-5)
"""
    )


def test_graphs_stay_within_the_memory_of_a_container():
    run_python(
        MEMORY
        + """
torch_ort._C.set_limits(900 << 20, None)
assert torch.ort.mem_get_info()[1] == 900 << 20
model.to("ort")
expected = [step(8) for _ in range(3)][-1]
with pytest.raises(torch.OutOfMemoryError):
    step(22_000)
for count in 2**28, 2**40:
    with pytest.raises(torch.OutOfMemoryError):
        torch.ones(1).to("ort").expand(count).cumsum(0)[-1].item()
for batch in 8, 4000:
    torch.testing.assert_close(step(batch), expected, rtol=1e-4, atol=1e-5)
assert mib("VmHWM") - mib("RssFile") < 900
"""
    )


def test_constant_weights_end_with_their_tensors():
    run_python(
        MEMORY
        + """
torch_ort.register_provider_library("Own", torch_ort.testing.provider_library_path())
torch_ort.set_device(0, "Own", {"quiet": "1"})
torch.set_grad_enabled(False)
base, head = nn.Linear(128, 2048).to("ort"), nn.Linear(2048, 2048).to("ort")
x, sizes = torch.ones(2, 128).to("ort"), []
for epoch in range(7):
    head.weight.mul_(0.9)
    for _ in range(8):
        base(x.clone()).relu().cpu()
    with torch_ort.capture() as graphs:
        for _ in range(110):
            head(base(x.clone())).cpu()
    assert graphs[-1].frozen
    sizes.append(mib())
assert sizes[-1] - sizes[2] < 24, sizes
del head
torch.ort.empty_cache()
assert sizes[-1] - mib() > 28, (sizes, mib())
"""
    )
