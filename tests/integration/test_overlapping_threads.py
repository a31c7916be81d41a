"""A thread waits for another only if it needs that one's tensors, and then gets what it would on cpu."""

import contextlib
import copy
import ctypes
import functools
import gc
import itertools
import os
import random
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor, wait

import onnx
import pytest
import torch
from networks import mlp, runs_so_far

import torch_ort
from torch_ort import _C
from torch_ort.targets import target_of

PATIENCE = 60
_names = itertools.count()


@pytest.fixture
def device(device):
    provider = _C.provider_of(device.index)
    was_safe, provider.is_thread_safe = target_of(provider).is_thread_safe, True
    yield device
    provider.is_thread_safe = was_safe


@pytest.fixture
def pool():
    with ThreadPoolExecutor(4) as threads:
        yield threads


class Gate:
    """A new op, `x * 2`, whose lowering can be made to wait."""

    def __init__(self):
        self._is_shut, self.reached, self._opened = False, threading.Event(), threading.Event()

        @torch_ort.define_op(f"gates::double{next(_names)}(Tensor x) -> Tensor")
        def double(g, x):
            if self._is_shut:
                self.reached.set()
                assert self._opened.wait(PATIENCE)
            return x * 2

        self.double = double

    @contextlib.contextmanager
    def holding(self, pool, function):
        """Has another thread wait in the lowering, on its way through `function`."""
        self._is_shut = True
        held = pool.submit(function)
        try:
            assert self.reached.wait(PATIENCE)
            yield held
        finally:
            self._is_shut = False
            self._opened.set()
            wait([held], PATIENCE)


def server(device, seed=0, width=2048):
    """A function that checks one inference against cpu. Its weights are large enough to be frozen."""
    twin = mlp(seed, width=width).requires_grad_(False)
    model, x = copy.deepcopy(twin).to(device), torch.randn(4, 8)

    def serve():
        torch.testing.assert_close(model(x.to(device)).cpu(), twin(x), rtol=1e-4, atol=1e-4)

    return serve


def keeps_waiting(future):
    return bool(wait([future], 0.1).not_done)


@pytest.mark.parametrize(
    ("device", "runs_before"),
    [("test_provider", 3), *itertools.product(["cpu_provider", "test_provider"], [None, 0, 1])],
    indirect=["device"],
)
def test_a_thread_serves_while_another_compiles(runs_before, device, pool):
    """What is compiled is an outline, an op alone, a fused graph, or after three runs a frozen one."""
    gate, serve, weight = Gate(), server(device), torch.eye(128).to(device)
    x = torch.ones(1, 128).to(device)

    def compute():
        return (gate.double(x) @ weight).cpu().sum().item()

    if runs_before is not None:
        gate.double(x)
        torch.ort.synchronize(device)
        assert [compute() for _ in range(runs_before)] == [256] * runs_before
    with gate.holding(pool, compute) as held:
        for _ in range(6):  # These compile too.
            pool.submit(serve).result(PATIENCE)
        assert not held.done()
    assert held.result() == 256


def test_a_thread_serves_while_another_runs(pool):
    serve, large = server("ort"), torch.ones(4000, 4000).to("ort")
    for _ in range(6):
        serve()
    before = runs_so_far()
    long = pool.submit(lambda: (large @ large)[0, 0].item())
    while runs_so_far() == before and not long.done():
        pass
    serve()
    assert not long.done()
    assert long.result() == 4000


UNTIL_TOLD = """<ir_version: 10, opset_import: ["": 21]>
    g (float[2] x, bool[1] go_on) => (float[2] y) <int64 n = {100000000}> {
        last = Loop(n, go_on, x) <body = b (int64 i, bool[1] c, float[2] a) => (bool[1] again, float[2] z) {
            again = And(go_on, go_on)
            z = Identity(a)
        }>
        y = Add(last, x)
    }"""


def test_a_session_keeps_only_its_own_tensors_from_other_threads(pool):
    assert target_of(_C.cpu_provider()).is_thread_safe
    session = _C.Session(_C.cpu_provider(), onnx.parser.parse_model(UNTIL_TOLD).SerializeToString())
    x, y, go_on = torch.ones(2).to("ort"), torch.zeros(2).to("ort"), torch.tensor([True])
    before = runs_so_far()
    held = pool.submit(session.run, {"x": x, "go_on": go_on}, {"y": y})
    try:
        while runs_so_far() == before and not held.done():
            pass
        assert (x + 1).tolist() == [2, 2]
        writer, reader = pool.submit(lambda: x.copy_(torch.zeros(2)).tolist()), pool.submit(y.tolist)
        assert keeps_waiting(writer) and keeps_waiting(reader)
    finally:
        go_on.fill_(False)
    assert (writer.result(PATIENCE), reader.result(PATIENCE)) == ([0, 0], [2, 2])


def test_a_provider_takes_turns_unless_it_is_known_to_be_thread_safe():
    assert target_of(_C.provider_of(0)).is_thread_safe and _C.provider_of(0).is_thread_safe
    torch_ort.register_provider_library("Unknown", torch_ort.testing.provider_library_path())
    assert not _C.acquire_provider("Unknown", {"quiet": "1"}, lambda _: {}).is_thread_safe


WRITES = {
    "op": lambda x: x.add_(10),
    "upload": lambda x: x.copy_(torch.full((2,), 11.0)),
    "part": lambda x: x[:1].fill_(11),
    "data_ptr": lambda x: x.data_ptr(),
}


@pytest.mark.parametrize("write", WRITES)
def test_a_write_waits_for_another_threads_reader(write, device, pool):
    gate, x = Gate(), torch.ones(2).to(device)
    gate.double(x)
    torch.ort.synchronize(device)
    with gate.holding(pool, lambda: gate.double(x).tolist()) as held:
        assert x.tolist() == [1, 1]
        writer = pool.submit(lambda: (WRITES[write](x), x.tolist()))
        assert keeps_waiting(writer)
    assert held.result() == [2, 2]
    assert writer.result(PATIENCE)[1][0] == (1 if write == "data_ptr" else 11)


def test_a_read_waits_for_another_threads_writer(device, pool):
    gate, x = Gate(), torch.ones(2).to(device)
    gate.double(x)
    torch.ort.synchronize(device)
    with gate.holding(pool, lambda: x.copy_(gate.double(x)).cpu()):
        readers = [pool.submit(x.tolist), pool.submit(lambda: (x + 0).tolist())]
        assert all(map(keeps_waiting, readers))
    assert [reader.result(PATIENCE) for reader in readers] == [[2, 2]] * 2


def test_what_a_thread_has_queued_keeps_its_place_among_the_ops_of_others(device):
    x = torch.ones(2).to(device)
    with ThreadPoolExecutor(1) as other:
        before = other.submit(lambda: x * 2).result()
        x.add_(1)
        other.submit(lambda: x.mul_(3)).result()
        after = x + 1
        as_bits = other.submit(lambda: x.view(torch.int32) >> 23).result()
        assert [t.tolist() for t in (after, before, as_bits, x)] == [[7, 7], [2, 2], [129, 129], [6, 6]]


def test_a_read_leaves_the_queue_of_another_thread_alone_and_synchronize_runs_it(device):
    x = torch.ones(2).to(device)
    with ThreadPoolExecutor(1) as other, torch_ort.capture() as graphs:
        y = other.submit(lambda: x.neg()).result()
        x.abs().cpu()
        _C.flush_own(device.index, "a test")
        assert [graph.ops for graph in graphs] == [["aten::abs"]]
        torch.ort.synchronize(device)
        assert graphs[-1].ops == ["aten::neg"]
    assert y.tolist() == [-1, -1]


def test_the_budget_for_uploads_is_shared_by_all_threads():
    def upload():
        return torch.ones(10 << 20).to("ort").sum()

    with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second, torch_ort.capture() as graphs:
        sums = [first.submit(upload).result(), second.submit(upload).result(), upload()]
        assert [graph.reason for graph in graphs] == ["queue holds many uploads"]
    assert [total.item() for total in sums] == [10 << 20] * 3


def test_ctrl_c_stops_a_thread_that_waits_for_another(pool):
    gate, x = Gate(), torch.ones(2).to("ort")
    gate.double(x)
    torch.ort.synchronize()
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with gate.holding(pool, lambda: x.copy_(gate.double(x)).cpu()) as held:
            with pytest.raises(KeyboardInterrupt):
                threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGINT]).start()
                x.add_(1)
            assert not held.done()
    finally:
        signal.signal(signal.SIGINT, previous)
    assert x.add_(1).tolist() == [3, 3]


def test_a_timeout_that_another_thread_raises_in_a_compile_loses_no_op():
    gate, x = Gate(), torch.ones(2).to("ort")
    gate.double(x)
    torch.ort.synchronize()
    with ThreadPoolExecutor(1) as other:
        thread = ctypes.c_ulong(other.submit(threading.get_ident).result())
        with gate.holding(other, lambda: x.copy_(gate.double(x)).cpu()) as held:
            ctypes.pythonapi.PyThreadState_SetAsyncExc(thread, ctypes.py_object(TimeoutError))
        assert isinstance(held.exception(), TimeoutError)
        assert other.submit(x.tolist).result() == [2, 2]


def test_compiles_that_overlap_leave_python_as_it_was(pool):
    first, second, x = Gate(), Gate(), torch.ones(2).to("ort")
    limit = sys.getrecursionlimit()
    with contextlib.ExitStack() as later:
        with first.holding(pool, lambda: first.double(x)):
            later.enter_context(second.holding(pool, lambda: second.double(x)))
        assert not gc.isenabled() and sys.getrecursionlimit() > limit
    assert gc.isenabled() and sys.getrecursionlimit() == limit


def test_a_recursion_limit_that_is_set_during_a_compile_stays(pool):
    gate, x, limit = Gate(), torch.ones(2).to("ort"), sys.getrecursionlimit()
    try:
        with gate.holding(pool, lambda: gate.double(x)):
            sys.setrecursionlimit(limit + 7)
        assert sys.getrecursionlimit() == limit + 7
    finally:
        sys.setrecursionlimit(limit)


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_a_child_forked_during_a_compile_collects_garbage(pool):
    gate, x, limit = Gate(), torch.ones(2).to("ort"), sys.getrecursionlimit()
    with gate.holding(pool, lambda: gate.double(x)):
        if (child := os.fork()) == 0:
            os._exit(not gc.isenabled() or sys.getrecursionlimit() != limit)
        assert os.waitpid(child, 0)[1] == 0


def all_at_once(pool, *functions, times):
    """Calls the first function `times` times, and each of the others for as long as that takes."""
    done = threading.Event()

    def repeat(function, turns):
        try:
            for _ in turns:
                function()
        finally:
            done.set()

    futures = [pool.submit(repeat, function, iter(done.is_set, True)) for function in functions[1:]]
    futures.append(pool.submit(repeat, functions[0], range(times)))
    try:
        for future in futures:
            future.result(2 * PATIENCE)
    finally:
        done.set()


def test_threads_fuse_and_freeze_their_own_models(device, pool):
    servers = [server(device, seed=0), server(device, seed=1, width=1024)]
    x = torch.ones(3, device=device)
    with torch_ort.capture() as graphs:
        all_at_once(pool, servers[0], lambda: (x.sin() + 1).cpu(), times=60)
    last = [graph for graph in graphs if "aten::addmm" in graph.ops][-1]
    assert len(last.ops) > 1 and last.frozen == (device.index != 0)
    assert not any({"aten::addmm", "aten::sin"} <= set(graph.ops) for graph in graphs)
    all_at_once(pool, *servers, *servers, times=200)


@pytest.mark.parametrize("pause", [0, 150], ids=["often", "once frozen"])
def test_readers_see_a_weight_before_or_after_each_update(pause, device, pool, mode):
    weight, x = torch.zeros(128, 128).to(device), torch.eye(128).to(device)
    updates = 0

    def read():
        least = updates
        seen = (x @ weight).relu().cpu()
        assert least <= seen.min() == seen.max() <= updates + 1

    def update():
        nonlocal updates
        weight.add_(1)
        updates += 1
        for _ in range(pause):
            read()

    all_at_once(pool, update, read, read, torch.ort.empty_cache if pause else read, times=4 if pause else 150)
    assert weight.cpu().unique().tolist() == [updates]


def test_threads_that_write_one_tensor_lose_no_update(device, pool, mode):
    total, counts = torch.zeros(64, 64).to(device), [0] * 4

    def add(position):
        total.add_(torch.ones(64, 64).to(device))
        counts[position] += 1
        if counts[position] % (position + 2) == 0:
            assert len(total.cpu().unique()) == 1

    all_at_once(pool, *[lambda i=i: add(i) for i in range(4)], times=100)
    assert total.cpu().unique().tolist() == [sum(counts)]


STEPS = [
    lambda a, b: a.add_(b).remainder_(97),
    lambda a, b: a[1:].copy_(b[:-1] + 1),
    lambda a, b: a.copy_(torch.full(a.shape, 3.0)),
    lambda a, b: a.copy_((a @ b).remainder(89)),
    lambda a, b: a.view(torch.int32).bitwise_and_(-(2**20)),
    lambda a, b: a[0].fill_(5),
]


def test_ops_on_shared_tensors_take_effect_in_the_order_of_their_calls(device, pool):
    """Threads call their ops in turns, and run them whenever they like."""
    twins = [torch.ones(48, 48) for _ in range(5)]
    tensors, turn = [x.to(device) for x in twins], threading.Lock()

    def work(rng):
        with turn:
            for _ in range(rng.randint(1, 3)):
                step, (i, j) = rng.choice(STEPS), rng.sample(range(5), 2)
                step(tensors[i], tensors[j]), step(twins[i], twins[j])
            actual, expected = tensors[i] + tensors[j], twins[i] + twins[j]
        if rng.random() < 0.7:
            assert actual.cpu().equal(expected)

    all_at_once(pool, *[functools.partial(work, random.Random(seed)) for seed in range(4)], times=150)
    assert all(x.cpu().equal(twin) for x, twin in zip(tensors, twins, strict=True))


def test_threads_accumulate_gradients_in_one_model(device, pool):
    weight, counts = torch.ones(16, 16, device=device, requires_grad=True), [0] * 3

    def backward(position):
        (torch.ones(1, 16).to(device) @ weight).sum().backward()
        counts[position] += 1

    all_at_once(pool, *[lambda i=i: backward(i) for i in range(3)], times=60)
    assert weight.grad.cpu().unique().tolist() == [sum(counts)]


def test_a_device_is_bound_anew_while_threads_serve(test_provider, pool):
    providers = [_C.provider_of(0), _C.provider_of(test_provider.index)]
    was_safe, providers[1].is_thread_safe = target_of(providers[1]).is_thread_safe, True
    _C.bind(3, providers[0])
    serve, turns = server("ort:3"), itertools.cycle(providers)

    def rebind():
        _C.bind(3, next(turns))
        for _ in range(8):
            serve()

    try:
        all_at_once(pool, rebind, serve, serve, times=12)
    finally:
        providers[1].is_thread_safe = was_safe


def test_running_out_of_memory_in_one_thread_spoils_no_other(device, pool):
    serve = server(device)

    def overreach():
        with pytest.raises(torch.OutOfMemoryError):
            torch.empty(torch.ort.mem_get_info()[1], dtype=torch.uint8, device=device).fill_(1)
        with pytest.raises(IndexError):
            torch.ones(3).to(device)[torch.tensor([5]).to(device)].cpu()

    all_at_once(pool, overreach, serve, serve, times=20)


def test_every_run_is_counted(pool):
    x = torch.ones(2).to("ort")
    x.neg().cpu()
    torch_ort.reset_stats()
    for future in [pool.submit(lambda: [x.neg().cpu() for _ in range(500)]) for _ in range(4)]:
        future.result(PATIENCE)
    assert (torch_ort.stats().runs, torch_ort.stats().ops["aten::neg"]) == (2000, 2000)
