import contextlib
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

import torch_ort

ROOT = Path(__file__).resolve().parents[1]


def assert_matches_cpu(function, *args, device="ort", strict=True, grad=False, **tolerance):
    """Calls `function` on the CPU and on the device, and compares results, arguments and gradients."""

    def run(where):
        def move(x):
            moved = x.detach().to(where, copy=True)
            return moved.requires_grad_() if grad and x.is_floating_point() else moved

        moved = tree_map_only(torch.Tensor, move, args)
        result = function(*moved)
        tensors = [x for x in tree_leaves(moved) if isinstance(x, torch.Tensor)]
        gradients = []
        if grad:
            outputs = [y for y in tree_leaves(result) if isinstance(y, torch.Tensor) and y.requires_grad]
            seed = torch.Generator().manual_seed(0)
            weights = [torch.randn(y.shape, generator=seed).to(y) for y in outputs]
            leaves = [x for x in tensors if x.requires_grad]
            gradients = torch.autograd.grad(outputs, leaves, weights, allow_unused=True)
        return tree_map_only(torch.Tensor, lambda x: x.detach().cpu(), (result, tensors, gradients))

    expected = run("cpu")
    with torch_ort.strict() if strict else contextlib.nullcontext():
        actual = run(device)
    torch.testing.assert_close(actual, expected, equal_nan=True, **tolerance)


def run_python(code, *args, env=None, timeout=300, check=True):
    """Runs `code`, or the script at that path, in a new interpreter."""
    program = [str(code)] if isinstance(code, Path) else ["-c", textwrap.dedent(code)]
    done = subprocess.run(
        [sys.executable, *program, *map(str, args)],
        env={**os.environ, **(env or {})},
        capture_output=True,
        text=True,
        timeout=timeout,
        cwd=ROOT,
        check=False,
    )
    assert not check or done.returncode == 0, f"exit {done.returncode}\n{done.stdout}\n{done.stderr}"
    return done
