"""`python library_runs.py FOLDER RUN...` writes the results of each run to FOLDER/RUN.json.

The libraries are slow to import, so the runs are children of a process that has imported them.
"""

import importlib
import json
import multiprocessing
import os
import sys
import warnings
from pathlib import Path

CPU_PROGRAMS = [
    "trainer",
    "trainer_told_to_use_cpu",
    "pretrained_model_with_adapter",
    "pipeline",
    "lightning_trainer",
    "sentence_fit",
    "sentence_trainer",
    "cross_encoder_trainer",
    "example",
]
# These have no dropout, so that ort can match cpu.
ORT_PROGRAMS = CPU_PROGRAMS[2:]


def run_programs(names, device, folder):
    for name in names:
        (folder / name).mkdir()
    return {name: getattr(programs, name)(device, folder / name) for name in names}


def without_import(folder):
    results = run_programs(CPU_PROGRAMS, "cpu", folder)
    assert "torch_ort" not in sys.modules
    return results


def on_cpu(folder):
    import torch_ort

    results = run_programs(CPU_PROGRAMS, "cpu", folder)
    work = [
        sum(torch_ort.stats().ops.values()),
        torch_ort.stats().runs,
        programs.torch.ort.max_memory_allocated(),
    ]
    return results | {"work_on_ort": work}


def on_ort(folder):
    older_trainer = importlib.import_module("lightning").Trainer(fast_dev_run=True, default_root_dir=folder)
    import torch_ort

    with warnings.catch_warnings(record=True) as caught:
        older_trainer.fit(programs.classifier().to("ort"), programs.loader())
    results = run_programs(ORT_PROGRAMS, "ort", folder)
    results["warnings_of_older_trainer"] = [str(warning.message) for warning in caught]
    resume = f"--resume={folder}/example/checkpoint-2"
    results["resumed_example"] = programs.example("ort", folder, resume)
    file = folder / "adapter_model.safetensors"
    with safe_open(file, "pt", "ort") as opened:
        tensors = [*load_file(file, "ort").values(), opened.get_tensor(opened.keys()[0])]
    results["names_imported_earlier"] = sorted({str(tensor.device) for tensor in tensors})
    return results | {"fallbacks": torch_ort.stats().fallbacks}


def shims_off(folder):
    os.environ["TORCH_ORT_SHIMS"] = "0"
    from torch_ort.integrations import transformers as subclasses
    from torch_ort.integrations.lightning import OrtStrategy
    from torch_ort.integrations.shims.wrapping import SHIMS

    def train(resume=None):
        programs.gpt2(dropout=0.3).save_pretrained(folder)
        base = programs.transformers.AutoModelForCausalLM.from_pretrained(folder)
        model = programs.peft.get_peft_model(base, programs.peft.LoraConfig(task_type="CAUSAL_LM"))
        trainer = programs.make_trainer(model, folder, subclasses, bf16=True)
        trainer.train(resume)
        return programs.losses_in(trainer), model.device.type

    results = {"unbroken": train(), "resumed": train(str(folder / "checkpoint-2"))}
    results["strategy"] = str(programs.lightning_fit(strategy=OrtStrategy(), precision="bf16-mixed")[1].seen)
    try:
        programs.lightning_fit(accelerator="ort")
    except Exception as error:
        results["accelerator"] = str(error)
    return results | {"wrapped": [shim.name for shim in SHIMS if is_wrapped(shim)]}


def is_wrapped(shim):
    import wrapt

    return isinstance(wrapt.resolve_path(shim.module, shim.name)[2], wrapt.FunctionWrapper)


def report(run, folder):
    (folder / run).mkdir()
    (folder / f"{run}.json").write_text(json.dumps(globals()[run](folder / run)))


if __name__ == "__main__":
    if "--import-first" in sys.argv:
        sys.argv.remove("--import-first")
        importlib.import_module("torch_ort")
    import library_programs as programs
    from safetensors import safe_open
    from safetensors.torch import load_file

    for name in ("lightning", "sentence_transformers", "transformers.trainer", "transformers.pipelines"):
        importlib.import_module(name)
    for run in sys.argv[2:]:
        child = multiprocessing.get_context("fork").Process(target=report, args=(run, Path(sys.argv[1])))
        child.start()
        child.join()
        if child.exitcode:
            sys.exit(f"{run} failed")
