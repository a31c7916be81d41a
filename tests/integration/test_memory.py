import contextlib
import gc

import pytest
import torch
from accelerate.utils import find_executable_batch_size
from networks import batch, mlp, step

MB = 1 << 20


@contextlib.contextmanager
def room_for(nbytes, device):
    gc.collect()
    limit = torch.ort.memory_allocated(device) + nbytes
    torch.ort.set_per_process_memory_fraction(limit / torch.ort.mem_get_info(device)[1], device)
    try:
        yield
    finally:
        torch.ort.set_per_process_memory_fraction(1.0, device)


def test_statistics_follow_tensors(device):
    gc.collect()
    torch.ort.reset_peak_memory_stats(device)
    before, free = torch.ort.memory_allocated(device), torch.ort.mem_get_info(device)[0]
    x = torch.ones(MB, device=device)
    view = x[1:]
    assert torch.ort.memory_allocated(device) == torch.accelerator.memory_allocated(device) == before + 4 * MB
    assert torch.ort.mem_get_info(device)[0] == free - 4 * MB
    assert torch.ort.max_memory_reserved(device) >= torch.ort.memory_reserved(device) >= 4 * MB
    del x, view
    assert torch.ort.memory_stats(device)["allocated_bytes.all.current"] == before
    assert torch.ort.max_memory_allocated(device) == before + 4 * MB
    torch.ort.reset_peak_memory_stats(device)
    assert torch.ort.max_memory_allocated(device) == before


def test_empty_cache_gives_memory_back(device):
    torch.ort.empty_cache()
    x = torch.ones(8 * MB).to(device)
    del x
    cached = torch.ort.memory_reserved(device)
    torch.ort.empty_cache()
    assert torch.ort.memory_reserved(device) <= cached - 24 * MB


def test_training_goes_on_after_running_out(device):
    model, twin = mlp(width=256).to(device), mlp(width=256)
    optimizer, twin_optimizer = (torch.optim.AdamW(m.parameters()) for m in (model, twin))
    refusals = torch.ort.memory_stats(device)["num_ooms"]
    with room_for(2 * MB, device):
        for i in range(3):
            with pytest.raises(torch.OutOfMemoryError, match=f"{device} is out of memory"):
                step(model, optimizer, batch(size=1500))
            expected = step(twin, twin_optimizer, batch(i))
            assert step(model, optimizer, batch(i)) == pytest.approx(expected, rel=1e-5)
    assert torch.ort.memory_stats(device)["num_ooms"] == refusals + 3


def test_accelerate_recognises_running_out():
    @find_executable_batch_size(starting_batch_size=8)
    def allocate(megabytes):
        return torch.empty(megabytes * MB, dtype=torch.uint8, device="ort").numel()

    with room_for(4.5 * MB, "ort"):
        assert allocate() == 4 * MB


def test_impossible_sizes_and_fractions_are_refused():
    with pytest.raises(torch.OutOfMemoryError):
        torch.empty(1 << 50, device="ort")
    for fraction in (-0.1, 1.5, float("nan")):
        with pytest.raises(ValueError, match="Invalid fraction"):
            torch.ort.set_per_process_memory_fraction(fraction)
    assert torch.ort.get_per_process_memory_fraction() == 1
