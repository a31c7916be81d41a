import itertools
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from helpers import run_python
from networks import batch, mlp, step, train


def test_four_threads_get_their_single_threaded_results(device):
    together = threading.Barrier(4)

    def run(seed, wait=lambda: None):
        model = mlp(seed, width=8 + seed).to(device)
        wait()
        return train(model, steps=25)

    with ThreadPoolExecutor(4) as pool:
        at_once = list(pool.map(run, range(4), [together.wait] * 4, timeout=120))
    for seed, losses in enumerate(at_once):
        assert losses == pytest.approx(run(seed), rel=1e-5)


def test_parallel_host_work_between_steps():
    """PyTorch's threads are first ended for each step, and later held."""
    weight, host = torch.eye(384, device="ort"), torch.zeros(384, 384)
    threads = torch.get_num_threads()
    for count in range(1, 30):
        host += 1
        assert (host.to("ort") @ weight).mean().item() == count
    assert torch.get_num_threads() == threads


def test_pytorchs_threads_are_not_started_anew_for_every_step():
    run_python(
        """
        import os, torch, torch_ort

        weight, host, seen = torch.eye(384, device="ort"), torch.zeros(384, 384), []
        for _ in range(100):
            host += 1
            seen.append(set(os.listdir("/proc/self/task")))
            (host.to("ort") @ weight).mean().item()
        assert seen[-1] == seen[-10]
        """,
        env={"OMP_NUM_THREADS": "2"},
    )


def test_current_device_and_stream_belong_to_a_thread(test_provider):
    def current():
        return torch.ort.current_device(), torch.ort.current_stream(test_provider).stream_id

    with torch.ort.stream(torch.ort.Stream(test_provider)), ThreadPoolExecutor(1) as pool:
        assert pool.submit(current).result() == (0, 0) != current()


def seconds_to_stop(loop, after):
    sent = []

    def interrupt():
        sent.append(time.monotonic())
        os.kill(os.getpid(), signal.SIGINT)

    # A process that a shell starts in the background ignores the signal.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    deadline = time.monotonic() + 20
    timer = threading.Timer(after, interrupt)
    try:
        with pytest.raises(KeyboardInterrupt):
            timer.start()
            for i in itertools.takewhile(lambda _: time.monotonic() < deadline, itertools.count()):
                loop(i)
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, previous)
    return time.monotonic() - sent[0]


def test_ctrl_c_stops_training_and_leaves_the_device_usable(device):
    model = mlp().to(device)
    optimizer = torch.optim.AdamW(model.parameters())
    step(model, optimizer, batch())  # Interrupted while it makes its state, AdamW breaks on any device.
    for after in (0.01, 0.03, 0.1):
        assert seconds_to_stop(lambda i: step(model, optimizer, batch(i)), after) < 3
    assert all(parameter.isfinite().all() for parameter in model.parameters())
    assert train(mlp().to(device)) == pytest.approx(train(mlp()), rel=1e-5)


def test_ctrl_c_while_lowering_loses_no_op():
    counts = torch.zeros(2, dtype=torch.int64).to("ort")
    calls = []

    def lower_anew(i):
        torch.ones([2] + [1] * (i % 40), dtype=torch.int16, device="ort").roll(i, 0).cpu()
        calls.append(counts.add_(1))

    for after in (0.01, 0.02, 0.05):
        assert seconds_to_stop(lower_anew, after) < 3
    # Each interruption may fall between an op and its entry in the list.
    assert len(calls) <= counts[0].item() <= len(calls) + 3


def test_ctrl_c_stops_a_loop_that_never_reads_a_value():
    x, w = torch.ones(256, 256).to("ort"), torch.eye(256).to("ort")
    assert seconds_to_stop(lambda _: x.copy_(x @ w), after=0.3) < 3
    assert x.sum().item() == 256 * 256
