"""Memory and building grow no faster than the job. Each case has a process of its own."""

import textwrap

from helpers import run_python

PRELUDE = """
import itertools, sys, torch, torch_ort
import torch.nn.functional as F

def mib(field="VmRSS"):
    return int(open("/proc/self/status").read().partition(field + ":")[2].split()[0]) / 1024
"""


def measured(code):
    done = run_python(PRELUDE + textwrap.dedent(code), env={"TORCH_ORT_VERIFY": "0"})
    return [float(word) for word in done.stdout.split()]


def test_the_cache_of_graphs_is_bounded_and_counted():
    grown, counted = measured("""
        x = torch.randn(4).to("ort")
        x.neg().cpu()
        before, reserved = mib(), torch.ort.memory_reserved()
        for ops in itertools.islice(itertools.product([torch.neg, torch.relu, torch.tanh], repeat=8), 2500):
            y = x
            with torch_ort.testing.stage("fused"):
                for op in ops:
                    y = op(y)
        print(mib() - before, (torch.ort.memory_reserved() - reserved) / 2**20)
    """)
    assert grown < 140
    assert 0.6 < counted / grown < 1.5


def test_weights_have_one_form_whatever_reads_them():
    (grown,) = measured("""
        weights = [torch.randn(2048, 2048).to("ort") for _ in range(3)]
        filters = [torch.randn(512, 512, 3, 3).to("ort") for _ in range(3)]
        sizes = []
        for tail in range(1, 8):
            for _ in range(6):
                x = torch.ones(2, 2048).to("ort")
                for weight, kernel in zip(weights, filters):
                    x = F.conv2d(F.linear(x, weight).view(2, 512, 2, 2), kernel, padding=1).flatten(1)
                torch.stack([x[0, i] for i in range(tail)]).cpu()
                sizes.append(mib())
        print(sizes[-1] - sizes[0])
    """)
    assert grown < 20


def test_a_fused_write_to_a_slice_takes_a_few_copies_at_most():
    (grown,) = measured("""
        x = torch.zeros(4096, 8192, dtype=torch.uint8).to("ort")
        before = mib()
        for _ in range(3):
            x[:, 1:].add_(1)
            x.clone()[-1, -1].item()
        print(mib("VmHWM") - before)
    """)
    assert grown < 6 * 32


def test_results_that_nothing_reads_do_not_pile_up():
    (grown,) = measured("""
        x = torch.randn(1024, 2048).to("ort")
        for run in range(3):
            y = x
            for _ in range(24):
                y = y.sort(1).values.neg()
            y[0, 0].item()
            if run == 0:
                alone = mib("VmHWM")
        print(mib("VmHWM") - alone)
    """)
    assert grown < 64


def test_training_does_not_wait_for_the_import_of_onnx():
    code = """
        import sys, torch, torch_ort
        model = torch.nn.Sequential(torch.nn.Conv1d(2, 2, 3), torch.nn.Linear(3, 3)).to("ort", torch.bfloat16)
        for _ in range(3):
            model(torch.randn(2, 2, 5).to("ort", torch.bfloat16)).max().backward()
            (model[1].bias.grad > 0).any().item()
        assert "onnx" not in sys.modules
        import onnx
        from torch_ort.graph import messages
        assert messages.ModelProto is onnx.ModelProto is onnx.onnx_ml_pb2.ModelProto
    """
    run_python(code)


def test_a_stack_of_samples_in_any_layouts_stops_building():
    early, late = measured("""
        import random

        rng, image = random.Random(0), torch.randn(3, 16, 16)
        moved = image.to("ort")
        changes = [lambda x: x, lambda x: x.flip(2), lambda x: x.mT, lambda x: x[:1].expand_as(x)]
        for step in range(800):
            count = rng.choice([7, 33])
            draws = [(rng.randrange(5), rng.randrange(5), rng.choice(changes)) for _ in range(count)]
            actual, expected = (
                torch.stack([change(x[:, i : i + 12, j : j + 12]) for i, j, change in draws])
                for x in (moved, image)
            )
            assert torch.equal(actual.cpu(), expected)
            if step in (499, 799):  # By then the allowance for trying graphs out is spent.
                print(torch_ort.stats().sessions_created)
    """)
    assert late - early < 20
