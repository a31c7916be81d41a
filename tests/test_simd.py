"""One setting chooses the instruction set of every kernel."""

import re

from helpers import ROOT, run_python

KERNELS = """
    import hashlib, torch, torch.nn.functional as F, torch_ort

    torch.manual_seed(0)
    x, filters = (torch.randn(shape).to("ort").requires_grad_() for shape in [(2, 8, 19, 21), (8, 1, 3, 3)])
    results = [x.sum((2, 3)), x.sum(0), torch.rand(999, device="ort"), F.dropout(x) == 0]
    for y in F.conv2d(x, filters, padding=1, groups=8), F.max_pool2d(x, 3, 2), F.unfold(x, 3):
        results += [y, *torch.autograd.grad(y, [x, filters], y.detach(), materialize_grads=True)]
    print([hashlib.sha1(y.detach().cpu().numpy()).hexdigest() for y in results])
"""


def test_sums_windows_and_random_numbers_are_the_same_on_every_instruction_set():
    outputs = {
        run_python(KERNELS, env={"TORCH_ORT_SIMD": limit}).stdout for limit in ("baseline", "avx2", "")
    }
    assert len(outputs) == 1


def test_no_kernel_chooses_its_own_instruction_set():
    choice = re.compile(r"target_clones|gnu::target|GCC target|__builtin_cpu_supports")
    choosers = {path.name for path in (ROOT / "csrc/kernels").iterdir() if choice.search(path.read_text())}
    assert choosers == {"simd.h", "simd.cpp"}
