"""`check` and `replay` as the author of a provider uses them, on the faults that the test provider plants."""

import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from torch_ort.__main__ import main
from torch_ort.testing import provider_library_path
from torch_ort.testing.conformance import results

# Runs many commands, as importing PyTorch's samples takes longer than all of them.
COMMANDS = """
import contextlib, io, json, sys
from torch_ort.__main__ import main

done = {}
for name, words in json.load(sys.stdin).items():
    with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.redirect_stderr(out):
        done[name] = main(words), out.getvalue()
json.dump([done, "torch.testing._internal.common_methods_invocations" in sys.modules], sys.stdout)
"""
ENTRIES = {"Add": "add", "Mul": "mul", "Relu": "nn.functional.relu", "Gemm": "mm", "MatMul": "matmul"}
FAULTS = [f"{fault}={op}" for fault in ("wrong_on_nan", "wrong_when_fused") for op in ENTRIES]
SIXTEEN_BITS = f"--option precision=float16 --ops {','.join(ENTRIES.values())},addmm,nn.functional.linear"
LOSES_NAN = "--option wrong_on_nan=Relu --ops nn.functional.relu"
ODD_OPTION = """some_config=it's "odd" $HOME"""
CHECKS = {
    **{fault: f"--option {fault} --ops {ENTRIES[fault.partition('=')[2]]} --samples 4" for fault in FAULTS},
    "sound": f"--ops {','.join(ENTRIES.values())} --samples 3",
    "odd": f"--option wrong_when_fused=Mul --option {shlex.quote(ODD_OPTION)} --ops mul --seed 5 "
    "--suite forward",
    "resumed": f"{LOSES_NAN} --suite forward",
    "resumed otherwise": f"{LOSES_NAN} --precision float16 --json resumed.json --resume",
    "resumed with the usual suites": f"{LOSES_NAN} --json resumed.json --resume",
    "raises": "--option fail=run --ops mul --suite forward --samples 3",
    "bfloat16": "--option all_ops=1 --option wrong_result=Add --ops add --dtype bfloat16 --suite inplace",
    "no node": "--ops sin --samples 1",
    "log": "--ops sin --samples 1 --log INFO",
    "no such entry": "--ops sin,Cos",
    "unstable sort": "--ops msort --suite gradient --dtype bfloat16",
    "no such case": "--ops sin --case 'sample 99'",
    "16 bits unannounced": f"{SIXTEEN_BITS} --samples 4 --suite forward",
    "16 bits": f"{SIXTEEN_BITS} --precision float16",
    "16 bits and wrong": "--option precision=float16 --option wrong_result=Gemm --ops mm --precision float16",
    "tolerances": "--option precision=float16 --ops mm --suite forward --rtol 0.01 --atol 0.2",
}


def run_all(commands, cwd):
    done = subprocess.run(
        [sys.executable, "-c", COMMANDS],
        input=json.dumps(commands),
        capture_output=True,
        text=True,
        cwd=cwd,
        timeout=600,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("author")
    (folder / "it's here").mkdir()
    shutil.copy(provider_library_path(), folder / "it's here" / 'my "ep".so')
    return folder


@pytest.fixture(scope="module")
def checked(home):
    """The status and output of each check. Its failures are then moved to `moved/<name>`."""
    start = ["check", "--provider", "TestExecutionProvider", "--library", 'it\'s here/my "ep".so']
    commands = {
        name: [*start, "--save", f"saved/{name}", "--json", f"{name}.json", *shlex.split(flags)]
        for name, flags in CHECKS.items()
    }
    commands["by name"] = shlex.split(
        f"check --provider test {LOSES_NAN} --save 'saved/by name' --json name.json"
    )
    done, _ = run_all(commands, home)
    (home / "saved").rename(home / "moved")
    return done


def saved(home, name, pattern="*"):
    return sorted((home / "moved" / name).glob(pattern))[0]


def manifest(folder):
    return json.loads((folder / "manifest.json").read_text())


@pytest.fixture(scope="module")
def replayed(home, checked, tmp_path_factory):
    commands = {}
    for fault in (*FAULTS, "fail=run"):
        for folder in (home / "moved" / ("raises" if fault == "fail=run" else fault)).iterdir():
            commands[f"{fault} there {folder.name}"] = [folder]
            commands[f"{fault} mended {folder.name}"] = [folder, "--option", f"{fault.partition('=')[0]}="]
    relu, rounded = saved(home, "wrong_on_nan=Relu"), saved(home, "16 bits unannounced", "mm-*")
    # As if the provider had failed by chance, with no fault planted.
    fickle = Path(shutil.copytree(relu, home / "fickle"))
    edit_manifest(fickle, options={}, given_options={})
    commands |= {
        "fickle": [fickle],
        "declined": [saved(home, "wrong_when_fused=Gemm"), "--option", "fixed_sizes=1"],
        "bfloat16": [saved(home, "bfloat16")],
        "other library": [relu, "--library", provider_library_path(), "--log", "info"],
        "other provider": [relu, "--provider", "CPUExecutionProvider"],
        "unknown provider": [relu, "--provider", "Nope"],
        "rounded": [rounded],
        "rounded, with precision": [rounded, "--precision", "float16"],
        "rounded, with tolerances": [rounded, "--rtol", "0.01", "--atol", "0.2"],
        "16 bits and wrong": [saved(home, "16 bits and wrong")],
        "16 bits and mended": [saved(home, "16 bits and wrong"), "--option", "wrong_result="],
    }
    commands = {name: ["replay", *map(str, words)] for name, words in commands.items()}
    done, has_imported_samples = run_all(commands, tmp_path_factory.mktemp("elsewhere"))
    assert not has_imported_samples
    return done


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_caught_by_default(checked, fault):
    status, output = checked[fault]
    assert status == 1, output
    summary = output.partition("Failed:")[2]
    if "nan" in fault:
        assert "on special values (" in summary and "got 0.0, cpu nan" in summary
        assert "(forward, " not in summary
    else:
        # `add` with an `alpha` is two nodes even alone.
        assert ("alone/fused" if fault.endswith("Add") else "only fused") in summary
        assert "on plain values" in summary


@pytest.mark.parametrize("name", ["sound", "resumed", "16 bits", "tolerances"])
def test_what_is_right_passes(checked, name):
    status, output = checked[name]
    assert status == 0, output
    assert "WARNING" not in output and "[ort " not in output


@pytest.mark.parametrize("fault", [*FAULTS, "fail=run"])
def test_a_moved_failure_replays_until_it_is_mended(replayed, fault):
    there = [done for name, done in replayed.items() if name.startswith(f"{fault} there")]
    mended = [done for name, done in replayed.items() if name.startswith(f"{fault} mended")]
    assert {status for status, _ in there} == {1}, there
    assert {status for status, _ in mended} == {0}, mended
    for _, output in there:
        assert "run0.onnx" in output and "FAILS" in output
        assert ("raises: " if fault == "fail=run" else "elements differ") in output


def test_the_saved_graph_is_the_fused_one_with_what_went_in_and_out(home, checked):
    import onnxruntime

    folder = saved(home, "wrong_when_fused=Gemm", "*forward*")
    graph = onnx.load(folder / "run0.onnx").graph
    assert {"Neg", "Gemm"} <= {node.op_type for node in graph.node}
    assert any(dim.dim_param for value in graph.input for dim in value.type.tensor_type.shape.dim)
    session, given = onnxruntime.InferenceSession(folder / "run0.onnx"), np.load(folder / "run0.outputs.npz")
    ((name, by_torch),) = np.load(folder / "run0.torch_outputs.npz").items()
    (right,) = session.run([name], dict(np.load(folder / "run0.inputs.npz")))
    np.testing.assert_allclose(right, by_torch, rtol=1e-5, atol=1e-4)
    np.testing.assert_allclose(
        -right.ravel(), np.load(folder / "expected.npz")["result"].ravel(), rtol=1e-5, atol=1e-4
    )
    np.testing.assert_allclose(-given[name], -right + 1 + abs(right), rtol=1e-5, atol=1e-4)
    assert not all(form["on_host"] for form in manifest(folder)["graphs"][0]["inputs"].values())


def test_bfloat16_is_saved_and_replayed(home, replayed):
    graphs = manifest(saved(home, "bfloat16"))["graphs"]
    assert "bfloat16" in {form["dtype"] for graph in graphs for form in graph["inputs"].values()}
    status, output = replayed["bfloat16"]
    assert (status, output.count("FAILS")) == (1, 1), output


def test_the_recorded_command_shows_the_one_case_again(home, checked, tmp_path):
    recorded = manifest(saved(home, "odd"))
    assert recorded["library"] == str(home / "it's here" / 'my "ep".so')
    assert recorded["options"]["some_config"] == ODD_OPTION.partition("=")[2]
    assert ODD_OPTION.partition("=")[2] in (saved(home, "odd") / "log.txt").read_text()
    command = recorded["command"].replace("python", shlex.quote(sys.executable), 1)
    done = subprocess.run(
        f"{command} --save . --json run.json",
        shell=True,
        capture_output=True,
        text=True,
        cwd=tmp_path,
        timeout=600,
    )
    assert done.returncode == 1, done.stdout + done.stderr
    assert ODD_OPTION.partition("=")[2] in done.stderr
    ((again,), (first,)) = (
        results.load([path]).results for path in (tmp_path / "run.json", home / "odd.json")
    )
    assert again.cases == 1
    assert (again.failures[0].where, again.failures[0].detail) == (
        first.failures[0].where,
        first.failures[0].detail,
    )


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("no such case", "--case: no chosen entry"),
        ("no such entry", "'Cos' matches no entry"),
        ("resumed otherwise", "other arguments"),
    ],
)
def test_a_run_that_would_mislead_is_refused(checked, name, text):
    status, output = checked[name]
    assert (status, text in output) == (2, True), output


def test_a_forward_run_is_resumed_with_special_values(checked):
    status, output = checked["resumed with the usual suites"]
    assert (status, output.startswith("[2/2] wrong")) == (1, True), output


def test_gradients_of_unstable_sorts_are_compared_without_ties(checked):
    assert checked["unstable sort"][0] == 0


def test_a_replay_says_what_casts_doubt_on_a_pass(replayed):
    assert "the provider now takes none of its nodes" in replayed["declined"][1]
    assert "the fault needs more than these graphs" in replayed["fickle"][1]
    assert "needs more" not in replayed["16 bits and mended"][1]


def test_a_replay_takes_another_library_or_provider(replayed):
    status, output = replayed["other library"]
    assert (status, provider_library_path() in output) == (1, True), output
    status, output = replayed["other provider"]
    assert (status, 'my "ep".so' in output) == (0, False), output
    assert replayed["unknown provider"][0] == 2


def test_sixteen_bits_pass_only_if_announced(home, checked, replayed):
    assert checked["16 bits unannounced"][0] == checked["16 bits and wrong"][0] == 1
    assert all(
        result.status == "wrong" for result in results.load([home / "16 bits unannounced.json"]).results
    )
    assert results.load([home / "16 bits.json"]).runs[0]["precision"] == "float16"
    assert "Compared with --rtol 0.01 --atol 0.2" in checked["tolerances"][1]
    names = (
        "rounded",
        "rounded, with precision",
        "rounded, with tolerances",
        "16 bits and wrong",
        "16 bits and mended",
    )
    assert [replayed[name][0] for name in names] == [1, 0, 0, 1, 0]


def test_a_provider_found_by_name_is_recorded_in_full(home, checked):
    recorded = manifest(saved(home, "by name"))
    assert recorded["provider"] == results.load([home / "name.json"]).provider == "TestExecutionProvider"
    assert Path(recorded["library"]).samefile(provider_library_path())


def test_a_provider_that_takes_nothing_is_told_so(checked):
    status, output = checked["no node"]
    assert status == 0
    assert output.splitlines()[-1].startswith("WARNING: TestExecutionProvider took no node at all")


def test_the_log_is_shown_on_request(checked, replayed):
    assert all("[ort info]" in output for _, output in (checked["log"], replayed["other library"]))
    assert "[ort verbose]" not in checked["log"][1]


def edit_manifest(folder, **changes):
    (folder / "manifest.json").write_text(json.dumps(manifest(folder) | changes))


@pytest.mark.parametrize(
    ("damage", "text"),
    [
        (shutil.rmtree, "There is no folder"),
        (lambda f: (f / "manifest.json").unlink(), "An earlier torch_ort saved it"),
        (lambda f: (f / "manifest.json").write_text("[]"), "Cannot read"),
        (lambda f: (f / "run0.inputs.npz").unlink(), "Cannot read"),
        (lambda f: (f / "run0.onnx").write_bytes(b""), "run0.onnx has changed"),
        (lambda f: edit_manifest(f, format_version=2), "has format version 2"),
        (lambda f: edit_manifest(f, graphs=[]), "Cannot read"),
        (lambda f: edit_manifest(f, library=str(f / "gone.so")), "Name it with --library"),
    ],
)
def test_a_folder_that_cannot_be_replayed_says_why(home, checked, tmp_path, capsys, damage, text):
    folder = Path(shutil.copytree(saved(home, "wrong_on_nan=Relu"), tmp_path / "copy"))
    damage(folder)
    assert main(["replay", str(folder)]) == 2
    assert text in capsys.readouterr().err
