"""`python -m torch_ort`. Whatever forks workers runs in a fresh process, which has not used the device."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

import torch_ort
from torch_ort.__main__ import main
from torch_ort.testing.conformance import report, results, schedule, tables
from torch_ort.testing.conformance.case import DTYPES, SUITES, Task, Tolerance
from torch_ort.testing.conformance.compare import value_mismatch
from torch_ort.testing.conformance.evidence import without_retried
from torch_ort.testing.conformance.journal import Ending, Graph
from torch_ort.testing.conformance.results import Failure, Report, Result, Status

# Ops that misbehave on the device alone, each in its own way, run by the real runner.
FAULTY_RUN = """
import contextlib, ctypes, io, itertools, json, pathlib, sys, time, types
import torch
from torch_ort.__main__ import main
from torch_ort.graph import proto
from torch_ort.testing.conformance import op_cases, runner, special_cases
from torch_ort.testing.conformance.case import Case, Settings, Task
from torch_ort.testing.conformance.results import Report

runs = itertools.count()
faults = {
    "segfault": lambda x: ctypes.string_at(0),
    "hang": lambda x: time.sleep(600),
    "off": lambda x: x + 1.001,
    "raises": lambda x: {}["key"],
    "writes_input": lambda x: x.add_(1).clone(),
    "second_run": lambda x: x + 1 + next(runs),
    "right": lambda x: x + 1,
}

def task(name, function, **options):
    case = Case("sample 0", function, (torch.arange(6.0),), **options)
    return Task(name, "forward", "float32", lambda: [[case]] * 3)

tasks = [task(name, lambda x, f=f: f(x) if x.is_ort else x + 1) for name, f in faults.items()]
tasks += [
    task("random", torch.rand_like),
    task("same_error", lambda x: x.view(7), raises=True),
    task("other_error", lambda x: x[9] if x.is_ort else x.view(7), raises=True),
    task("no_error", lambda x: x if x.is_ort else x.view(7), raises=True),
]

# A compiler that is wrong at one stage. In float64 these ops are plain ONNX nodes, and Neg is a neighbour.
def miscompiled(*args, build=proto.model_proto, **kwargs):
    model = build(*args, **kwargs)
    ops = {node.op_type for node in model.graph.node}
    constants = {tensor.name for tensor in model.graph.initializer if tensor.external_data}
    if {"Floor", "Neg"} <= ops:
        raise RuntimeError("cannot fuse")
    for node in model.graph.node:
        match node.op_type, len(constants.intersection(node.input)):
            case "Add", _ if {"Neg", "Sqrt"} <= ops and not constants:
                node.op_type = "Sub"
            case "Mul", 2:
                node.op_type = "Div"
            case "Div", 1:
                node.op_type = "Mul"
            # The least integer over -1 kills the process: in a run, or when ORT folds the constants.
            case ("BitwiseAnd", 0) | ("BitwiseOr", 2):
                node.op_type = "Div"
    return model

proto.model_proto = miscompiled
pair = torch.arange(2.0, 14.0, dtype=torch.float64).view(2, 6).unbind()
for name, function in {
    "when_fused": lambda x, y: x.sqrt() + y,
    "when_folded": torch.mul,
    "when_one_is_frozen": torch.div,
    "never_fused": lambda x, y: x.floor(),
}.items():
    cases = [[Case("sample 0", function, tuple(t.clone() for t in pair))]]
    tasks.append(Task(name, "forward", "float32", lambda cases=cases: cases))

extremes = torch.full((6,), -(2**63)), torch.full((6,), -1)
for name, function in {"dies_running": torch.bitwise_and, "dies_creating": torch.bitwise_or}.items():
    tasks.append(Task(name, "forward", "float32", lambda f=function: [[Case("sample 0", f, extremes)]]))

sample = types.SimpleNamespace(input=torch.arange(1.0, 21.0), args=(), kwargs={})
for name, fault in {
    "drops_nan": lambda x: x.nan_to_num(0, torch.inf, -torch.inf),
    "clamps_infinities": lambda x: x.nan_to_num(torch.nan),
    "drops_sign_of_zero": lambda x: torch.where(x == 0, x.abs(), x),
    "overflows": lambda x: x * 2 / 2,
}.items():
    function = lambda x, fault=fault: fault(x) if x.is_ort else x.clone()
    op = types.SimpleNamespace(name="clone", op=function, is_factory_function=False)
    for suite, cases in ("forward", op_cases.forward), ("special", special_cases.special):
        cases = [list(cases(op, sample, "sample 0"))]
        tasks.append(Task(f"{name} {suite}", suite, "float32", lambda cases=cases: cases))

folder = pathlib.Path(sys.argv[1])
settings = Settings(save=folder, repeat=2, samples=2, jobs=2)
found = list(runner.run([t for t in tasks if t.entry != "hang"], settings))
hang = [t for t in tasks if t.entry == "hang"]
found += runner.run(hang, Settings(save=folder, timeout=2))
Report("CPUExecutionProvider", {}, [], found).save(folder / "results.json")

replays = {}
for result in found:
    if result.failures and result.failures[0].saved and result.entry in sys.argv[2:]:
        with contextlib.redirect_stdout(io.StringIO()) as output:
            replays[result.entry] = main(["replay", result.failures[0].saved]), output.getvalue()
(folder / "replays.json").write_text(json.dumps(replays))
"""
REPLAYS = {
    # ORT's CPU provider computes these graphs as written, so only PyTorch's result shows the fault.
    "off": (1, "PyTorch's results"),
    "when_fused": (1, "elements differ"),
    "when_folded": (1, "elements differ"),
    "dies_running": (1, "killed by SIGFPE in the run"),
    "dies_creating": (1, "killed by SIGFPE at creation"),
    # No graph has a part in these.
    "segfault": (2, "Cannot tell"),
    "raises": (2, "Cannot tell"),
    "no_error": (2, "Cannot tell"),
}


def python(*arguments):
    return subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, timeout=600)


@pytest.fixture(scope="module")
def faulty_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("faulty")
    done = python("-c", FAULTY_RUN, folder, *REPLAYS)
    assert done.returncode == 0, done.stderr
    return folder


@pytest.fixture(scope="module")
def faulty(faulty_folder):
    return {result.entry: result for result in results.load([faulty_folder / "results.json"]).results}


@pytest.mark.parametrize(
    ("entry", "status", "text"),
    [
        ("segfault", "crashed", "SIGSEGV"),
        ("hang", "crashed", "no answer in 2 s"),
        ("off", "wrong", "6 of 6 elements differ"),
        ("raises", "error", "KeyError"),
        ("writes_input", "wrong", "which cpu leaves unchanged"),
        ("second_run", "wrong", "in run 2"),
        ("other_error", "error", "cpu raises RuntimeError"),
        ("no_error", "wrong", "raised no error"),
    ],
)
def test_each_kind_of_fault_is_reported(faulty, entry, status, text):
    assert faulty[entry].status == status
    assert faulty[entry].fails_run
    assert text in report.details(faulty[entry])
    assert "(float32[6])" in faulty[entry].failures[0].call
    assert faulty[entry].failures[0].case == "sample 0"


@pytest.mark.parametrize(
    ("entry", "stages", "text"),
    [
        ("when_fused", {"fused"}, "elements differ"),
        ("when_folded", {"frozen"}, "elements differ"),
        ("when_one_is_frozen", {"frozen"}, "not frozen: tensor argument"),
        ("never_fused", {"fused", "frozen"}, "ran op by op"),
    ],
)
def test_a_fault_of_one_stage_is_caught_and_the_stage_named(faulty, entry, stages, text):
    assert faulty[entry].fails_run
    assert {failure.stage for failure in faulty[entry].failures} == stages
    assert all(f"sample 0, {stage}: " in report.details(faulty[entry]) for stage in stages)
    assert text in report.details(faulty[entry])


def test_only_runs_that_reached_their_stage_are_counted(faulty):
    assert faulty["right"].runs == {"alone": 2, "fused": 2, "frozen": 2}
    assert faulty["never_fused"].runs == {"alone": 1}


@pytest.mark.parametrize(
    ("entry", "cases"),
    [
        ("drops_nan", {"NaN"}),
        ("clamps_infinities", {"infinities"}),
        ("drops_sign_of_zero", {"NaN", "infinities"}),
        ("overflows", {"extremes"}),
    ],
)
def test_a_fault_that_needs_special_values_is_caught(faulty, entry, cases):
    assert faulty[f"{entry} forward"].status == "provider"
    assert {f.case.removeprefix("sample 0, ") for f in faulty[f"{entry} special"].failures} == cases


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_sample_is_fused_and_frozen(dtype):
    for suite, storages in [
        ("forward", [3]),
        ("gradient", [3]),
        *[("out", [3, 3, 3])] * (dtype == "float32"),
    ]:
        runs = [list(schedule.later_runs(Task("", suite, dtype, list), n, storages)) for n in range(40)]
        assert all({run.stage for _, run in sample} == {"fused", "frozen"} for sample in runs)
        frozen = [
            (position, run.variable) for sample in runs for position, run in sample if run.stage == "frozen"
        ]
        assert {position for position, _ in frozen} == set(range(len(storages)))
        assert {variable for _, variable in frozen} == {None, 0, 1, 2}


def test_the_run_goes_on_after_a_crash(faulty):
    assert (faulty["right"].status, faulty["right"].cases) == ("provider", 2)
    assert faulty["same_error"].status == "provider"


def test_random_samples_are_not_compared(faulty):
    assert (faulty["random"].status, faulty["random"].skipped) == ("left-out", 3)


def test_a_saved_failure_reproduces_in_plain_onnxruntime(faulty):
    import onnxruntime

    folder = faulty["off"].failures[0].saved
    np.testing.assert_array_equal(np.load(f"{folder}/expected.npz")["result"], np.arange(6) + 1)
    session = onnxruntime.InferenceSession(f"{folder}/run0.onnx")
    (output,) = session.run(None, dict(np.load(f"{folder}/run0.inputs.npz")))
    np.testing.assert_allclose(output.ravel(), np.arange(6) + 1.001, rtol=1e-6)


def test_a_saved_graph_loads_with_its_constants(faulty):
    import onnxruntime

    folder = Path(faulty["when_folded"].failures[0].saved)
    (graph,) = json.loads((folder / "manifest.json").read_text())["graphs"]
    assert (len(graph["constants"]), graph["optimizers"]) == (2, ["ConstantFolding"])
    session = onnxruntime.InferenceSession(folder / "run0.onnx")
    (output,) = session.run(None, dict(np.load(folder / "run0.inputs.npz")))
    np.testing.assert_array_equal(-output.ravel(), np.arange(2, 8) / np.arange(8, 14))


def test_a_graph_with_our_kernels_has_a_standard_twin(faulty):
    import onnx
    import onnxruntime

    folder = Path(faulty["writes_input"].failures[0].saved)
    graph = json.loads((folder / "manifest.json").read_text())["graphs"][0]
    assert graph["kernel_domain"] in {node.domain for node in onnx.load(folder / "run0.onnx").graph.node}
    ((result, updated),) = graph["in_place"].items()
    np.testing.assert_array_equal(np.load(folder / "run0.inputs.npz")[updated].ravel(), np.arange(6))
    np.testing.assert_array_equal(np.load(folder / "run0.outputs.npz")[result].ravel(), np.arange(6) + 1)
    session = onnxruntime.InferenceSession(folder / "standard0.onnx")
    (output,) = session.run(None, dict(np.load(folder / "standard0.inputs.npz")))
    np.testing.assert_array_equal(output.ravel(), np.arange(6) + 1)


@pytest.mark.parametrize(
    ("entry", "ending"), [("dies_running", "in the run"), ("dies_creating", "at creation")]
)
def test_a_crash_leaves_the_graph_that_it_died_in(faulty, entry, ending):
    folder = Path(faulty[entry].failures[0].saved)
    assert json.loads((folder / "manifest.json").read_text())["graphs"][-1]["ending"] == f"died {ending}"
    assert "Fatal Python error" in (folder / "log.txt").read_text()


@pytest.mark.parametrize("entry", REPLAYS)
def test_a_replay_never_calls_a_fault_mended(faulty_folder, entry):
    status, output = json.loads((faulty_folder / "replays.json").read_text())[entry]
    assert (status, REPLAYS[entry][1] in output) == (REPLAYS[entry][0], True), output


def test_a_refused_graph_is_kept_unless_it_was_built_again_with_fixed_sizes():
    import onnx.parser

    def graph(size, ending):
        text = f"<ir_version: 10> g (float[{size}] x) => (float[{size}] y) {{ y = Relu(x) }}"
        return Graph(onnx.parser.parse_model(text).SerializeToString(), {}, True, [], "", False, ending)

    symbolic, fixed, alone = graph("n", Ending.REFUSED), graph(2, Ending.REFUSED), graph("n", Ending.FINISHED)
    assert without_retried([symbolic, fixed, alone]) == [fixed, alone]
    assert without_retried([symbolic, alone]) == [symbolic, alone]


def test_a_crash_saves_what_cpu_gives(faulty):
    expected = np.load(f"{faulty['segfault'].failures[0].saved}/expected.npz")
    np.testing.assert_array_equal(expected["result"], np.arange(6) + 1)


def test_every_suite_runs(tmp_path):
    done = python(
        *("-m", "torch_ort", "check", "--suite", "all", "--ops", "neg,empty,nn.Linear,SGD", "--samples", 2),
        *("--json", tmp_path / "run.json", "--markdown", tmp_path / "run.md", "--save", tmp_path),
    )
    assert done.returncode == 0, done.stdout + done.stderr
    saved = json.loads((tmp_path / "run.json").read_text())
    assert saved["format_version"] == 2
    assert {r["suite"] for r in saved["results"] if r["status"] in results.RIGHT} == set(SUITES)
    assert "| left-out | Returns uninitialized memory |" in (tmp_path / "run.md").read_text()


def test_a_stopped_run_is_resumed(tmp_path):
    check = "-m", "torch_ort", "check", "--suite", "optimizers", "--ops", "SGD,Adagrad,Rprop", "--samples", 1
    path = tmp_path / "run.json"
    assert python(*check, "--json", path).returncode == 0
    earlier = results.load([path])
    adagrad, rprop, sgd = earlier.results
    # As a run leaves it that found one fault, and was killed while it wrote its last result.
    journal = results.journal_of(path)
    replace(earlier, results=[]).start_journal(journal)
    for result in adagrad, replace(rprop, status=Status.WRONG):
        results.append(journal, result)
    journal.write_text(journal.read_text() + '{"entry": "SG')
    assert len(results.load([journal]).results) == 2

    done = python(*check, "--json", path, "--resume")
    assert done.returncode == 0, done.stdout + done.stderr
    assert [name in done.stdout for name in ("Adagrad", "Rprop", "SGD")] == [False, True, True]
    assert [result.key for result in results.load([path]).results] == [adagrad.key, rprop.key, sgd.key]
    assert not journal.exists()


def test_a_report_of_format_version_1_loads(tmp_path):
    stored, page = Path(__file__).parent / "data" / "report_v1.json", tmp_path / "page.md"
    assert json.loads(stored.read_text())["format_version"] == 1
    assert main(["check", "--load", str(stored), "--markdown", str(page)]) == 1
    assert "| forward | float32 | 2 | 50.0% | 50.0% |" in page.read_text()


def test_a_machine_with_cuda_gets_no_samples_for_it(tmp_path):
    program = """
import sys, torch
from torch_ort.__main__ import main
torch.cuda.is_available = lambda: sys.exit("CUDA was started before a fork")
sys.exit(main(sys.argv[1:]))
"""
    done = python("-c", program, "check", "--ops", "to", "--samples", 3, "--save", tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr


def test_a_run_that_cannot_start_says_why():
    done = python("-m", "torch_ort", "check", "--provider", "Nope")
    assert done.returncode == 2
    assert "CPUExecutionProvider" in done.stderr
    assert "Traceback" not in done.stderr


def test_any_program_can_show_the_log():
    program = """
import os, onnx.parser, pytest, torch_ort
os.environ["TORCH_ORT_LOG"] = "loud"
with pytest.raises(ValueError, match="'loud'; it must be verbose, info, warning or error"):
    torch_ort.get_available_providers()
os.environ["TORCH_ORT_LOG"] = "Warning"
torch_ort.register_provider_library("Test", torch_ort.testing.provider_library_path())
torch_ort.set_device(0, "Test", {"quiet": 1})
text = '<ir_version: 10, opset_import: ["": 21]> g (float[2] x) => (float[2] z) { y = Relu(x) z = Sin(y) }'
model = onnx.parser.parse_model(text).SerializeToString()
print(torch_ort._C.Session(torch_ort._C.provider_of(0), model).warnings)
"""
    done = python("-c", program)
    assert done.returncode == 0, done.stderr
    assert all("Some nodes were not assigned" in text for text in (done.stdout, done.stderr))
    assert "[ort warning]" in done.stderr and "[ort info]" not in done.stderr


@pytest.mark.parametrize(
    "arguments",
    [
        *(
            "--suite fwd",
            "--dtype float",
            "--option key",
            "--samples 0",
            "--fraction 2",
            "--json no/such/file",
        ),
        *("--precision float8", "--rtol nan", "--atol -1", "--log loud"),
    ],
)
def test_bad_arguments_are_named(arguments, capsys):
    with pytest.raises(SystemExit):
        main(["check", *arguments.split()])
    assert f"argument {arguments.split()[0]}:" in capsys.readouterr().err


def test_a_missing_package_is_named(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "expecttest", None)
    assert main(["check"]) == 2
    assert "pip install expecttest" in capsys.readouterr().err


def test_info(capsys):
    assert main(["info"]) == 0
    output = capsys.readouterr().out
    assert all(text in output for text in (torch_ort.runtime_version(), "ort:0", "CPUExecutionProvider"))


def test_saved_parts_merge_and_the_later_one_counts(tmp_path):
    def part(name, *found, provider="P"):
        Report(provider, {}, [], list(found)).save(tmp_path / name)
        return str(tmp_path / name)

    failure = Failure(Status.WRONG, "sample 0", "()", "differs")
    first = part(
        "first",
        Result("add", "forward", "float32", Status.WRONG, 1, failures=[failure]),
        Result("erf", "forward", "float32", Status.FALLBACK, 1, fallbacks=["aten::erf"]),
    )
    second = part("second", Result("add", "forward", "float32", Status.PROVIDER, 1))
    page = tmp_path / "page.md"
    assert main(["check", "--load", second, first, "--markdown", str(page)]) == 1
    assert "| forward | float32 | 2 | 50.0% | 0.0% |" in page.read_text()
    assert main(["check", "--load", first, second, "--markdown", str(page)]) == 0
    assert "| forward | float32 | 2 | 100.0% | 50.0% |" in page.read_text()
    assert "| `erf` |  |  | float32 |  | `aten::erf` |" in page.read_text()
    assert main(["check", "--load", first, part("other", provider="Q")]) == 2
    assert main(["check", "--load", str(page)]) == 2


def test_the_page_says_what_each_run_sampled():
    whole = {"suite": ["forward"], "dtype": ["float32"], "ops": ["*"], "samples": None, "fraction": 1.0}
    runs = [whole | {"seed": 0}, whole | {"dtype": ["bool"], "samples": 2, "fraction": 0.25, "seed": 3}]
    page = report.markdown(Report("P", {}, runs))
    assert "| forward | float32 | all | all | 0 |" in page
    assert "| forward | bool | a random 25% of all | at most 2 | 3 |" in page


def excused(entry, suite, *failures):
    result = Result(entry, suite, "float32", failures[0].status, failures=list(failures))
    tables.excuse(result)
    return result


def test_a_known_exception_excuses_only_its_own_status_and_case():
    failure = Failure(Status.WRONG, "sample 0, out with gaps", "", "49 of 50 elements differ")
    assert excused("narrow_copy", "out", failure).reason
    assert not excused("narrow_copy", "out", replace(failure, message="101 of 200 elements differ")).reason
    assert not excused("narrow_copy", "out", replace(failure, status=Status.ERROR)).reason
    assert not excused("narrow_copy", "out", failure, replace(failure, case="sample 0, empty out")).reason


def test_known_rounding_excuses_no_larger_error():
    def ldexp(*errors):
        found = [
            value_mismatch(torch.tensor([100 * (1 + e)]), torch.tensor([100.0]), Tolerance()) for e in errors
        ]
        return excused("ldexp", "gradient", *(Failure(Status.WRONG, "", "", m, error=m.error) for m in found))

    assert "| error at most 5e-06 | 4.2e-06 |" in report.markdown(Report("P", {}, [], [ldexp(4.2e-6)]))
    assert ldexp(4.2e-6, 6e-6).fails_run
    assert ldexp(torch.nan).fails_run


def test_every_exception_has_a_limit():
    assert [known for known in tables.KNOWN_EXCEPTIONS if not known.limit] == []
    unbounded = [known for known in tables.KNOWN_EXCEPTIONS if known.bound is known.elements is None]
    assert all(known.status == Status.ERROR or "has shape" in known.message for known in unbounded)
