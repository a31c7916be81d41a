"""Whole programs in processes of their own: without torch_ort, with it on cpu, and on ort."""

import json
import re
from pathlib import Path

import library_runs
import pytest
from helpers import ROOT, run_python
from library_runs import CPU_PROGRAMS, ORT_PROGRAMS
from test_distributed import torchrun

from torch_ort.integrations.shims.wrapping import SHIMS


def run(folder, *runs, flags=()):
    env = {"PYTHONPATH": str(ROOT), "OMP_NUM_THREADS": "1"}
    run_python(Path(library_runs.__file__), folder, *runs, *flags, env=env, timeout=900)
    return {name: json.loads((folder / f"{name}.json").read_text()) for name in runs}


@pytest.fixture(scope="module")
def late(tmp_path_factory):
    """The runs in which the libraries are imported before torch_ort."""
    return run(tmp_path_factory.mktemp("late"), "without_import", "on_ort", "shims_off")


@pytest.fixture(scope="module")
def early(tmp_path_factory):
    return run(tmp_path_factory.mktemp("early"), "on_cpu", flags=["--import-first"])


@pytest.mark.parametrize("program", CPU_PROGRAMS)
def test_the_import_changes_no_bit_on_cpu(program, early, late):
    numbers, device, *_ = expected = late["without_import"][program]
    assert numbers and device == "cpu"
    assert early["on_cpu"][program] == expected


def test_programs_on_cpu_leave_ort_idle(early):
    assert early["on_cpu"]["work_on_ort"] == [0, 0, 0]


@pytest.mark.parametrize("program", ORT_PROGRAMS)
def test_ort_has_the_results_of_cpu(program, late):
    expected, _, *text = late["without_import"][program]
    assert late["on_ort"][program] == [pytest.approx(expected, rel=1e-4, abs=1e-6), "ort", *text]


def test_example_learns_and_resumes(late):
    losses, _, before, after = late["on_ort"]["example"]
    assert losses[-1] < losses[0] / 2
    assert before.startswith("before: 'Beautiful is") and after.startswith("after: 'Beautiful is better than")
    assert late["on_ort"]["resumed_example"] == [pytest.approx(losses, rel=1e-6), "ort", before, after]
    assert late["on_ort"]["fallbacks"] == {}


def test_names_imported_earlier_take_the_device(late):
    assert late["on_ort"]["names_imported_earlier"] == ["ort:0"]


def test_lightning_trainer_made_before_the_import_warns_of_its_move(late):
    assert any("from ort:0 to cpu" in text for text in late["on_ort"]["warnings_of_older_trainer"])


def test_subclasses_need_no_shims(late):
    results = late["shims_off"]
    assert results["wrapped"] == []
    assert results["resumed"] == [pytest.approx(results["unbroken"][0], rel=1e-6), "ort"]
    assert results["strategy"] == "{(device(type='ort', index=0), torch.bfloat16)}"
    assert re.search("would train on cpu.*OrtStrategy", results["accelerator"])


@pytest.mark.parametrize("shim", SHIMS, ids=lambda shim: f"{shim.module}.{shim.name}")
def test_shim_finds_its_target_and_is_documented(shim):
    assert library_runs.is_wrapped(shim)
    table = (ROOT / "docs" / "libraries.md").read_text().partition("## Shims")[2]
    assert re.search(rf"[`.]{shim.name.rpartition('.')[2]}`", table)


def test_import_loads_no_library_and_survives_other_versions(tmp_path):
    modules = {shim.module for shim in SHIMS if shim.module.partition(".")[0] != "torch"}
    for module in modules:
        tmp_path.joinpath(*module.split(".")).mkdir(parents=True, exist_ok=True)
    for folder in list(tmp_path.rglob("*")):
        (folder / "__init__.py").write_text("class Trainer: pass")
    code = """
        import importlib, os, sys, torch
        environment = dict(os.environ)
        import torch_ort

        modules = sys.argv[2:]
        assert environment == dict(os.environ)
        assert not {module.partition(".")[0] for module in modules} & set(sys.modules)
        sys.path.insert(0, sys.argv[1])
        for module in modules:
            assert importlib.import_module(module).__file__.startswith(sys.argv[1])
    """
    run_python(code, tmp_path, *modules)


def test_stock_trainer_and_bare_accelerator_share_gradients_under_torchrun(tmp_path):
    done = torchrun(Path(__file__).with_name("library_ranks.py"), tmp_path)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("in step") == 2
