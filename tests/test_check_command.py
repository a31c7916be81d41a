"""`python -m torch_ort`. Whatever forks workers runs in a fresh process, which has not used the device."""

import json
import subprocess
import sys

import numpy as np
import pytest
import torch

import torch_ort
from torch_ort.__main__ import main
from torch_ort.testing.conformance import op_cases, report, results, tables
from torch_ort.testing.conformance.case import SUITES, Case, Tolerance
from torch_ort.testing.conformance.compare import value_mismatch
from torch_ort.testing.conformance.oracle import Oracle, Outcome
from torch_ort.testing.conformance.results import Failure, Report, Result, Status
from torch_ort.testing.conformance.unspecified import INVARIANTS
from torch_ort.testing.conformance.values import CPU, Arguments, OnHost

# Ops that misbehave on the device alone, each in its own way, run by the real runner.
FAULTY_RUN = """
import ctypes, itertools, pathlib, sys, time
import torch
from torch_ort.testing.conformance import runner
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
folder = pathlib.Path(sys.argv[1])
settings = Settings(save=folder, repeat=2, samples=2)
found = list(runner.run([t for t in tasks if t.entry != "hang"], settings))
hang = [t for t in tasks if t.entry == "hang"]
found += runner.run(hang, Settings(save=folder, timeout=2))
Report("CPUExecutionProvider", {}, [], found).save(folder / "results.json")
"""


def python(*arguments):
    return subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, timeout=600)


@pytest.fixture(scope="module")
def faulty(tmp_path_factory):
    folder = tmp_path_factory.mktemp("faulty")
    done = python("-c", FAULTY_RUN, folder)
    assert done.returncode == 0, done.stderr
    return {result.entry: result for result in results.load([folder / "results.json"]).results}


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
    assert "sample 0: (float32[6])" in report.details(faulty[entry])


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
    assert saved["format_version"] == 1
    assert {r["suite"] for r in saved["results"] if r["status"] in results.RIGHT} == set(SUITES)
    assert "| left-out | Returns uninitialized memory |" in (tmp_path / "run.md").read_text()


def test_a_machine_with_cuda_gets_no_samples_for_it(tmp_path):
    program = """
import sys, torch
from torch_ort.__main__ import main
torch.cuda.is_available = lambda: sys.exit("CUDA was started before a fork")
sys.exit(main(sys.argv[1:]))
"""
    done = python("-c", program, "check", "--ops", "to", "--samples", 3, "--save", tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr


def test_gradients_of_unstable_sorts_are_compared_without_ties(tmp_path):
    selection = "--suite", "gradient", "--dtype", "bfloat16", "--ops", "msort"
    done = python("-m", "torch_ort", "check", *selection, "--save", tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr


def test_a_providers_wrong_result_is_caught(tmp_path):
    from torch_ort.testing import provider_library_path

    done = python(
        *("-m", "torch_ort", "check", "--provider", "TestExecutionProvider"),
        *("--library", provider_library_path(), "--option", "wrong_result=Relu", "--samples", 3),
        *("--ops", "nn.functional.relu,sin", "--json", tmp_path / "run.json", "--save", tmp_path),
    )
    assert done.returncode == 1, done.stdout + done.stderr
    found = {result.entry: result for result in results.load([tmp_path / "run.json"]).results}
    assert (found["nn.functional.relu"].status, found["sin"].status) == ("wrong", "cpu-provider")
    assert "Relu" in found["nn.functional.relu"].provider_nodes
    assert list(tmp_path.glob("nn.functional.relu-*/run0.onnx"))


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        (["--suite", "optimizers", "--ops", "SGD,adamw"], "'adamw' matches no entry"),
        (["--provider", "Nope"], "CPUExecutionProvider"),
    ],
)
def test_a_run_that_cannot_start_says_why(arguments, text):
    done = python("-m", "torch_ort", "check", *arguments)
    assert done.returncode == 2
    assert text in done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize(
    "arguments",
    ["--suite fwd", "--dtype float", "--option key", "--samples 0", "--fraction 2", "--json no/such/file"],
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


def test_a_known_exception_excuses_only_its_own_status(monkeypatch):
    monkeypatch.setattr(tables, "KNOWN_EXCEPTIONS", [tables.KnownException("sparse.*", Status.ERROR, "Why")])
    assert tables.known_reason(Result("sparse.mm", "forward", "float32", Status.ERROR)) == "Why"
    assert tables.known_reason(Result("sparse.mm", "forward", "float32", Status.WRONG)) is None


def test_known_rounding_excuses_no_larger_error():
    def reason(*errors):
        messages = [value_mismatch(torch.tensor([e]), torch.zeros(1), Tolerance()) for e in errors]
        failures = [Failure(Status.WRONG, "", "", message) for message in messages]
        return tables.known_reason(Result("ldexp", "gradient", "float32", Status.WRONG, failures=failures))

    assert reason(4.2e-4)
    assert reason(4.2e-4, 0.5) is None


def test_arguments_keep_their_layout_and_aliasing():
    base, device = torch.arange(12.0), torch_ort.device()
    view = base.view(3, 4).t()[1:]
    copy = Arguments(Case("", print, (base, view, OnHost(base)), {"device": "cpu"}), device)
    moved_base, moved_view, host = copy.args
    assert (moved_view.device, host.device, copy.kwargs["device"]) == (device, CPU, device)
    assert (moved_view.stride(), moved_view.storage_offset()) == ((1, 4), 1)
    moved_base.neg_()
    assert torch.equal(moved_view.cpu(), -view)


def mismatch(function, rival, *args, invariants=None, device=CPU):
    """What the check says when `rival` stands for the device's `function`."""
    case = Case("", function, args, invariants=invariants)
    arguments = Arguments(case, CPU)
    return Oracle(case, Tolerance()).mismatch(Outcome(case, arguments, rival(*arguments.args)), device)


def test_form_is_compared():
    x = torch.ones(2, 2)
    assert mismatch(torch.t, torch.t, x) is None
    assert "dtype" in mismatch(torch.neg, lambda x: -x.double(), x)
    assert "shape" in mismatch(torch.neg, lambda x: -x[0], x)
    assert "shares" in mismatch(torch.t, torch.t_copy, x)
    assert "is on cpu" in mismatch(torch.neg, torch.neg, x, device=torch.device("meta"))


def test_a_write_between_elements_is_caught():
    def careless(x):
        x.as_strided((4,), (1,), 0).zero_()
        return x

    assert "memory" in mismatch(torch.Tensor.zero_, careless, torch.ones(4)[::2])


@pytest.mark.parametrize(
    ("got", "want", "equal"),
    [
        (torch.nan, torch.nan, True),
        (torch.inf, torch.inf, True),
        (1.000001, 1.0, True),
        (1.0001, 1.0, False),
        (0.0, torch.nan, False),
        (torch.nan, 0.0, False),
        (3e38, torch.inf, False),
        (2**53 + 1, 2**53, False),
    ],
)
def test_values(got, want, equal):
    assert (value_mismatch(torch.tensor(got), torch.tensor(want), Tolerance()) is None) == equal


def test_a_result_as_accurate_as_cpu_is_right():
    def cancel(x):
        return (x + 1e4) - 1e4

    x = torch.linspace(0.1, 0.9, 50)
    assert mismatch(cancel, torch.clone, x) is None
    assert mismatch(cancel, lambda x: (x + 2e4) - 2e4, x) is None
    assert "in double precision" in mismatch(cancel, lambda x: x + 0.01, x)


def test_rounding_in_a_large_element_does_not_excuse_a_small_one():
    x = torch.tensor([0.1, 0.2, 0.3, 30.0])
    assert "3 of 4" in mismatch(torch.exp, lambda x: x.exp() + 0.01, x)


@pytest.mark.parametrize(
    ("indices", "valid"), [([2, 1, 0], True), ([1, 1, 0], False), ([0, 1, 2], False), ([1, 3, 0], False)]
)
def test_ties_may_go_either_way(indices, valid):
    def rival(x):
        return x.sort().values, torch.tensor(indices)

    x = torch.tensor([5.0, 1.0, 1.0])
    assert (mismatch(torch.sort, rival, x, invariants=INVARIANTS["sort"]) is None) == valid


@pytest.mark.parametrize(("signs", "valid"), [((-1, -1), True), ((-1, 1), False)])
def test_singular_vectors_may_flip_in_pairs(signs, valid):
    def rival(x):
        u, s, vh = torch.linalg.svd(x)
        return u * signs[0], s, vh * signs[1]

    x = torch.tensor([[1.0, 2.0], [3.0, 5.0]])
    assert (mismatch(torch.linalg.svd, rival, x, invariants=INVARIANTS["linalg.svd"]) is None) == valid


def test_cotangents_are_the_same_in_every_precision():
    def gradient(dtype):
        x = torch.ones(64, dtype=dtype, requires_grad=True)
        return op_cases.gradients(x.clone(), {"x": x})["x"]

    assert torch.equal(gradient(torch.bfloat16).double(), gradient(torch.float64))
    assert gradient(torch.float32).unique().numel() > 16
