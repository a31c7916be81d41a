"""The test provider's own options, seen through ONNX Runtime with no help from torch_ort."""

import ctypes
import os
import re
import subprocess
import sys
from ctypes import byref, c_size_t, c_void_p
from pathlib import Path

import numpy as np
import onnx.parser
import onnxruntime
import pytest
import torch
from helpers import ROOT

import torch_ort.testing

NAME = "TestExecutionProvider"
LIBRARY = ctypes.CDLL(torch_ort.testing.provider_library_path())
LIBRARY.TestExecutionProviderCounter.restype = ctypes.c_int64


@pytest.fixture(scope="module", autouse=True)
def _registered():
    onnxruntime.register_execution_provider_library("own_tests", torch_ort.testing.provider_library_path())
    yield
    onnxruntime.unregister_execution_provider_library("own_tests")


def counter(name: str) -> int:
    return LIBRARY.TestExecutionProviderCounter(name.encode())


def growth(*names: str):
    """A function that gives how much these counters have grown since now."""
    before = [counter(name) for name in names]
    return lambda: [counter(name) - start for name, start in zip(names, before, strict=True)]


def serialize(graph: str) -> bytes:
    header = '<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>'
    return onnx.parser.parse_model(f"{header} g {graph}").SerializeToString()


def session(graph: str, **options) -> onnxruntime.InferenceSession:
    settings = onnxruntime.SessionOptions()
    settings.enable_mem_pattern = False
    settings.intra_op_num_threads = 1
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    settings.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    device = next(d for d in onnxruntime.get_ep_devices() if d.ep_name == NAME)
    settings.add_provider_for_devices([device], {k: str(v) for k, v in {"quiet": 1, **options}.items()})
    return onnxruntime.InferenceSession(serialize(graph), settings, enable_fallback=False)


def run(graph: str, x, **options) -> list:
    return [y.tolist() for y in session(graph, **options).run(None, {"x": np.float32(x)})]


def declined(graph: str, **options) -> list[str]:
    made = session(graph, **options)
    parts = [part for part in made.get_provider_graph_assignment_info() if part.ep_name != NAME]
    return sorted(node.op_type for part in parts for node in part.get_nodes())


@pytest.mark.parametrize("all_ops", [0, 1])
def test_wrong_on_nan_turns_only_that_ops_nan_into_zero(all_ops):
    graph = "(float[n] x) => (float[n] y, float[n] z) { y = Relu(x) z = Add(x, x) }"
    y, z = run(graph, [np.nan, 2], wrong_on_nan="Relu", all_ops=all_ops)
    assert y == [0, 2]
    assert np.isnan(z[0])


@pytest.mark.parametrize("all_ops", [0, 1])
def test_wrong_when_fused_needs_a_node_before_it(all_ops):
    graph = """(float[n] x) => (float[n] alone, float[n] fused, float[n] then_on_cpu) {
        alone = Add(x, x) n = Neg(x) fused = Add(n, n) a = Add(alone, x) then_on_cpu = Neg(a) }"""
    assert run(graph, [-1], wrong_when_fused="Add", all_ops=all_ops) == [[-2], [5], [-1]]
    assert run(graph, [-1]) == [[-2], [2], [3]]


@pytest.mark.parametrize("option", ["wrong_on_nan", "wrong_when_fused", "precision"])
def test_a_bad_value_is_refused(option):
    with pytest.raises(Exception, match=f"option {option} must be .*, not 'Sin'"):
        session("(float x) => (float y) { y = Relu(x) }", **{option: "Sin"})


def test_halves_needs_all_ops():
    with pytest.raises(Exception, match="halves needs all_ops"):
        session("(float x) => (float y) { y = Relu(x) }", halves=1)


# Each turns `x`, of shape [1, 2, 4, 4], into `y`. Together they have every kind of attribute and operand.
BODIES = {
    "conv": "w = Transpose<perm=[0,1,3,2]>(x) y = Conv<pads=[1,0,1,0], strides=[1,2]>(x, w)",
    "two_outputs": "p, i = MaxPool<kernel_shape=[2,2]>(x) f = Cast<to=1>(i) y = Add(p, f)",
    "omitted_input": 's = Constant<value_floats=[1.,1.,2.,1.5]>() y = Resize<mode="linear">(x, , s)',
    "top_k": "k = Constant<value_ints=[2]>() y, i = TopK<largest=0>(x, k)",
    "tensor_attribute": "s = Shape(x) c = ConstantOfShape<value=float[1]{2.5}>(s) y = Pow(c, x)",
    "float_attribute": "a = LeakyRelu<alpha=0.25>(x) y = LeakyRelu<alpha=0.5>(a)",
    "integers": "i = Cast<to=13>(x) j = BitwiseNot(i) k = BitwiseXor(i, j) y = Cast<to=1>(k)",
    "empty": "z = Constant<value_ints=[0]>() e = Slice(x, z, z) r = Relu(e) y = ReduceSum(r, z)",
    "layer_norm": "y, , s = LayerNormalization<axis=0>(x, x)",
    "rms_norm": "y = SimplifiedLayerNormalization<axis=0>(x, x)",
    "attention": """z = Constant<value_ints=[0]>() q = Squeeze(x, z)
        y = com.microsoft.MultiHeadAttention<num_heads=2>(q, q, q)""",
    "no_first_output": """s = Constant<value_ints=[1,4,4]>() z = Constant<value_ints=[1]>()
        m = ReduceMax(x, z) w = Reshape(m, s) t = Transpose<perm=[1,0,2]>(w)
        "", y = RNN<hidden_size=4, activations=["Relu","Relu"]>(t, w, w)""",
}


@pytest.mark.parametrize("stream", [0, 1])
@pytest.mark.parametrize("name", BODIES)
def test_all_ops_takes_every_node_and_gives_the_cpu_providers_bits(name, stream):
    graph = f"(float[1,2,n,4] x) => (float[] y) {{ {BODIES[name]} }}"
    x = torch.rand(1, 2, 4, 4).numpy() * 4 - (name != "integers")
    plain = onnxruntime.SessionOptions()
    plain.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    plain.intra_op_num_threads = 1
    (expected,) = onnxruntime.InferenceSession(serialize(graph), plain).run(None, {"x": x})
    assert declined(graph, all_ops=1) == []
    assert run(graph, x, all_ops=1, stream=stream) == [expected.tolist()]


def test_all_ops_declines_a_dtype_that_the_cpu_provider_lacks():
    with pytest.raises(Exception, match=r"Provider type for Acos node .* is not set"):
        session("(double[n] x) => (double[n] y) { y = Acos(x) }", all_ops=1)


def test_shapes_stay_on_the_host_and_views_copy_nothing():
    graph = """(float[n] x, int64[2] s) => (float[a,b] y) {
        a = Neg(x) b = Reshape(a, s) c = Identity(b) y = Abs(c) }"""
    made = session(graph, all_ops=1)
    grown = growth("bytes_to_device", "bytes_to_host", "copies_on_device", "kernels")
    live, _ = counter("live_bytes"), counter("peak_bytes")
    (y,) = made.run(None, {"x": np.ones(6, np.float32), "s": np.int64([2, 3])})
    assert y.tolist() == [[1] * 3] * 2
    assert grown() == [24, 24, 0, 4]
    assert [counter("peak_bytes") - live, counter("peak_bytes") - live] == [3 * 24, 0]


def test_a_view_that_is_an_output_is_copied():
    grown = growth("copies_on_device")
    assert run("(float[n] x) => (float[n,1] y) { y = Flatten(x) }", [1, 2], all_ops=1) == [[[1], [2]]]
    assert grown() == [1]


def test_branches_may_use_one_name_for_different_nodes():
    graph = """(float x) => (float y) { c = IsNaN(x) y = If(c) <
        then_branch = a () => (float t) { t = Abs(x) }, else_branch = b () => (float t) { t = Neg(x) }> }"""
    assert run(graph, np.ones((), np.float32).reshape(1), all_ops=1) == [[-1]]


def through_halves(dtype: int, body: str) -> str:
    return f"(float[n] x) => (float[] y) {{ h = Cast<to={dtype}>(x) {body} y = Cast<to=1>(r) }}"


@pytest.mark.parametrize(("code", "dtype"), [(10, torch.float16), (16, torch.bfloat16)])
def test_halves_computes_each_node_in_float32_and_rounds_once(code, dtype):
    graph = through_halves(code, "c = Concat<axis=0>(h, h) s = Sum(c, c, c) r = Mul(s, c)")
    x = torch.cat([torch.randn(500), torch.tensor([1e-7, 1e-3, 300, torch.inf])])
    h = x.to(dtype).repeat(2)
    assert declined(graph, all_ops=1, halves=1) == []
    assert run(graph, x, all_ops=1, halves=1) == [((h.float() * 3).to(dtype) * h).tolist()]


def test_without_halves_only_their_arithmetic_is_declined():
    graph = through_halves(10, "c = Concat<axis=0>(h, h) m = Mul(c, c) r = Transpose(m)")
    assert declined(graph, all_ops=1) == ["Mul"]
    assert run(graph, [3], all_ops=1) == [[9, 9]]


@pytest.mark.parametrize("all_ops", [0, 1])
def test_precision_rounds_arithmetic_and_not_moves(all_ops):
    graph = "(float[n] x) => (float[n] y, float[n] z) { y = Mul(x, x) z = Transpose(x) }"
    x = torch.cat([torch.randn(100), torch.tensor([1e-4, 300])])
    assert run(graph, x, precision="float16", all_ops=all_ops) == [(x.half() * x.half()).tolist(), x.tolist()]


def test_fixed_sizes_declines_symbols_and_computed_shapes():
    graph = """(float[n] x, float[4] f, int64[1] axes) => (float[n] a, float[4] b, float[1] c, float[1] d) {
        a = Abs(x) b = Neg(f) z = Constant<value_ints=[0]>() c = ReduceMax(f, z) d = ReduceSum(f, axes) }"""
    assert declined(graph, all_ops=1) == []
    assert declined(graph, all_ops=1, fixed_sizes=1) == ["Abs", "ReduceSum"]
    assert declined(graph, fixed_sizes=1) == ["Abs", "Neg", "ReduceMax", "ReduceSum"]


def test_a_stock_session_waits_for_its_stream_around_cpu_nodes():
    grown = growth("streams", "races", "waits")
    graph = "(float[n] x) => (float[n] y) { a = Add(x, x) b = Neg(a) y = Mul(b, a) }"
    assert run(graph, [1, 2]) == [[-4, -16]]
    assert grown() == [0, 0, 0]
    assert run(graph, [1, 2], stream=1) == [[-4, -16]]
    streams, races, waits = grown()
    assert (streams, races) == (1, 0)
    assert waits >= 2


class Streams:
    """Doubles one float on the device, through ORT's C API: its Python module cannot give a run a stream."""

    # Places in the table OrtApi, which later releases only extend.
    SLOTS = dict(  # noqa: C408, RUF012
        GetErrorMessage=2, CreateEnv=3, CreateSessionFromArray=8, Run=9, CreateSessionOptions=10,
        CreateRunOptions=39, CreateTensorAsOrtValue=48, GetTensorMutableData=51,
        GetAllocatorWithDefaultOptions=78, ReleaseSession=95, ReleaseValue=96, CreateAllocator=131,
        AddRunConfigEntry=165, CreateKeyValuePairs=295, AddKeyValuePair=296, GetEpDevices=303,
        SessionOptionsAppendExecutionProvider_V2=304, EpDevice_EpName=312, EpDevice_MemoryInfo=374,
        CreateSyncStreamForEpDevice=383, SyncStream_GetHandle=384, ReleaseSyncStream=385, CopyTensors=386,
        RunOptionsSetSyncStream=413,
    )  # fmt: skip

    def __init__(self):
        runtime = ctypes.CDLL(torch_ort._C.library_path())
        runtime.OrtGetApiBase.restype = c_void_p
        self.table = self.method(runtime.OrtGetApiBase(), 0, 24)
        self.owned = []
        self.env = self.make("CreateEnv", 4, b"")
        devices, count = ctypes.POINTER(c_void_p)(), c_size_t()
        self.check("GetEpDevices", self.env, byref(devices), byref(count))
        names = {ctypes.string_at(self.call("EpDevice_EpName", d)): d for d in devices[: count.value][::-1]}
        self.device = names[NAME.encode()]

        settings, model = self.make("CreateSessionOptions"), serialize(DOUBLE)
        keys, values = (
            (ctypes.c_char_p * 3)(b"quiet", b"stream", b"all_ops"),
            (ctypes.c_char_p * 3)(*[b"1"] * 3),
        )
        append = "SessionOptionsAppendExecutionProvider_V2"
        self.check(append, settings, self.env, byref(c_void_p(self.device)), 1, keys, values, 3)
        self.session = self.make("CreateSessionFromArray", self.env, model, len(model), settings)
        self.owned.append(("ReleaseSession", self.session))
        memory = self.call("EpDevice_MemoryInfo", self.device, 0)
        self.on_device = self.tensor(self.make("CreateAllocator", self.session, memory))
        self.on_host = self.tensor(self.make("GetAllocatorWithDefaultOptions"))
        self.host = ctypes.c_float.from_address(self.make("GetTensorMutableData", self.on_host))
        self.host.value = 1
        self.check(
            "CopyTensors", self.env, byref(c_void_p(self.on_host)), byref(c_void_p(self.on_device)), None, 1
        )

    @staticmethod
    def method(table: int, slot: int, *args):
        function = ctypes.CFUNCTYPE(c_void_p)(c_void_p.from_address(table + 8 * slot).value)
        return function(*[c_void_p(arg) if isinstance(arg, int) else arg for arg in args])

    def call(self, name, *args):
        return self.method(self.table, self.SLOTS[name], *args)

    def check(self, name, *args):
        if status := self.call(name, *args):
            raise RuntimeError(ctypes.string_at(self.call("GetErrorMessage", status)).decode())

    def make(self, name, *args) -> int:
        self.check(name, *args, byref(made := c_void_p()))
        return made.value

    def tensor(self, allocator: int) -> int:
        made = self.make("CreateTensorAsOrtValue", allocator, byref(ctypes.c_int64(1)), 1, 1)
        self.owned.append(("ReleaseValue", made))
        return made

    def stream(self, late: bool = True) -> int:
        self.call("CreateKeyValuePairs", byref(options := c_void_p()))
        self.call("AddKeyValuePair", options, b"stream", b"%d" % late)
        made = self.make("CreateSyncStreamForEpDevice", self.device, options)
        self.owned.append(("ReleaseSyncStream", made))
        return made

    def double_in_place(self, stream: int) -> None:
        options, value = self.make("CreateRunOptions"), byref(c_void_p(self.on_device))
        self.check("AddRunConfigEntry", options, b"disable_synchronize_execution_providers", b"1")
        self.call("RunOptionsSetSyncStream", options, stream)
        x, y = byref(ctypes.c_char_p(b"x")), byref(ctypes.c_char_p(b"y"))
        self.check("Run", self.session, options, x, value, 1, y, 1, value)

    def fetch(self, stream: int | None = None) -> float:
        source, target = byref(c_void_p(self.on_device)), byref(c_void_p(self.on_host))
        self.check("CopyTensors", self.env, source, target, stream, 1)
        return self.host.value

    # The provider's handle is its OrtSyncStreamImpl. The slots below count its version as the first.
    def flush(self, stream: int) -> None:
        handle = self.call("SyncStream_GetHandle", stream)
        assert not self.method(handle, 4, handle)

    def record(self, stream: int):
        """Activates a notification, and returns a function that makes the host or a stream wait for it."""
        handle = self.call("SyncStream_GetHandle", stream)
        made = c_void_p()
        assert not self.method(handle, 3, handle, byref(made))
        assert not self.method(made.value, 2, made)
        return lambda consumer=None: self.method(made.value, 3 if consumer else 4, made, consumer)


DOUBLE = "(float[1] x) => (float[1] y) { y = Add(x, x) }"


@pytest.fixture
def streams(test_provider):
    made = Streams()
    yield made
    for release, thing in reversed(made.owned):
        made.call(release, thing)


@pytest.mark.parametrize("late_from_the_start", [True, False])
def test_the_host_must_wait_for_a_stream(streams, late_from_the_start):
    grown = growth("streams", "waits", "races")
    stream = streams.stream(late_from_the_start)
    streams.double_in_place(stream)
    streams.double_in_place(stream)
    with pytest.raises(RuntimeError, match="race: the host reads memory that a stream may still be writing"):
        streams.fetch()
    assert grown() == [1, 0, 1]
    streams.flush(stream)
    assert streams.fetch() == 4
    assert grown() == [1, 1, 1]


def test_a_copy_to_the_host_arrives_at_the_wait_that_follows_it(streams):
    stream = streams.stream()
    streams.double_in_place(stream)
    too_early = streams.record(stream)
    assert np.isnan(streams.fetch(stream))
    in_time = streams.record(stream)
    streams.double_in_place(stream)
    too_early()
    assert np.isnan(streams.host.value)
    in_time()
    assert streams.host.value == 2
    with pytest.raises(RuntimeError, match="race"):
        streams.fetch()


def test_a_second_stream_must_wait_for_the_first(streams):
    first, second = streams.stream(), streams.stream()
    streams.fetch(first)
    streams.fetch(second)  # Two reads are no race.
    with pytest.raises(
        RuntimeError, match="a second stream writes memory that a stream may still be reading"
    ):
        streams.double_in_place(second)
    streams.record(first)(second)
    streams.double_in_place(second)
    streams.flush(second)
    assert streams.fetch() == 2


def test_the_readme_leads_from_an_empty_folder_to_a_passing_check(tmp_path):
    readme = (ROOT / "test_execution_provider" / "README.md").read_text()
    commands = re.search(r"In an empty folder:\s*```sh\n(.*?)```", readme, re.DOTALL)[1]
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    package = str(Path(torch_ort.__file__).parents[1])
    done = subprocess.run(
        ["sh", "-ec", commands.replace("-O2", "-O0")],
        cwd=tmp_path,
        env={**os.environ, "CHECKOUT": str(ROOT), "PATH": path, "PYTHONPATH": package},
        capture_output=True,
        text=True,
        timeout=300,
    )
    output = done.stdout + done.stderr
    assert done.returncode == 0, output
    assert re.findall(r"\] (\S+) +(\w+) \(forward", output) == [("provider", "add"), ("provider", "mul")]
    assert "My EP provider created" not in output, "the options do not follow the name"
    assert NAME.encode() + b":" not in (tmp_path / "libmy_provider.so").read_bytes()
