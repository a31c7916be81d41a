"""What `python -m torch_ort check` counts as the same result as `cpu`'s."""

import pytest
import torch

import torch_ort
from torch_ort.testing.conformance import op_cases
from torch_ort.testing.conformance.case import Accuracy, Case, Special, Tolerance
from torch_ort.testing.conformance.compare import value_mismatch
from torch_ort.testing.conformance.oracle import Oracle, Outcome
from torch_ort.testing.conformance.precision import narrowed, with_values
from torch_ort.testing.conformance.unspecified import INVARIANTS
from torch_ort.testing.conformance.values import CPU, Arguments, OnHost


def test_arguments_keep_their_layout_and_aliasing():
    base, device = torch.arange(12.0), torch_ort.device()
    view = base.view(3, 4).t()[1:]
    copy = Arguments(Case("", print, (base, view, OnHost(base)), {"device": "cpu"}), device)
    moved_base, moved_view, host = copy.args
    assert (moved_view.device, host.device, copy.kwargs["device"]) == (device, CPU, device)
    assert (moved_view.stride(), moved_view.storage_offset()) == ((1, 4), 1)
    moved_base.neg_()
    assert torch.equal(moved_view.cpu(), -view)


def mismatch(function, rival, *args, invariants=None, special=None, device=CPU):
    """What the check says when `rival` stands for the device's `function`."""
    case = Case("", function, args, invariants=invariants, special=special)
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


def test_the_largest_error_of_all_results_is_reported():
    found = mismatch(lambda x: (x + 0, x * 8), lambda x: (x + 0.25, x * 12), torch.ones(1))
    assert (found.error, found.partition(":")[0]) == (0.5, "result[1]")


@pytest.mark.parametrize(
    ("function", "rival", "values", "special", "valid"),
    [
        (torch.neg, lambda x: 0 - x, [0.0], Special.ELEMENTWISE, False),
        (torch.log1p, lambda x: (1 + x).log(), [2e-38], Special.ELEMENTWISE, False),
        (torch.exp, lambda x: x.clamp_min(-80).exp(), [-torch.inf], Special.MIXING, False),
        (torch.fliplr, lambda x: x.fliplr() + 0, [[-0.0, 2.0]], Special.MIXING, False),
        (torch.sum, lambda x: x[0].clone(), [-0.0], Special.MIXING, True),
        (torch.sum, lambda x: x.sum() * 0, [torch.inf], Special.MIXING, False),
        (torch.norm, lambda x: x.abs().max(), [3e38, 1.0], Special.MIXING, True),
        (torch.norm, lambda x: x.abs().min(), [3e38, 1.0], Special.MIXING, False),
        (lambda x: x / 4, lambda x: x * 2 / 8, [3e38], Special.MIXING, True),
        (lambda x: x / 4, lambda x: x * 2 / 8, [3e38], Special.ELEMENTWISE, False),
        (lambda x: x / 4, lambda x: x * -2, [3e38], Special.MIXING, False),
        (lambda x: x / 64, lambda x: x * 2 / 128, [3e38], Special.MIXING, False),
    ],
)
def test_special_values_are_held_to_what_cpu_defines(function, rival, values, special, valid):
    assert (mismatch(function, rival, torch.tensor(values), special=special) is None) == valid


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


def mismatch_with(accuracy, function, rival, *args, special=None):
    case = Case("", function, args, special=special)
    if accuracy.dtype:
        case = with_values(case, lambda tensor: narrowed(tensor, accuracy.dtype))
    arguments = Arguments(case, CPU)
    return Oracle(case, Tolerance(), accuracy).mismatch(Outcome(case, arguments, rival(*arguments.args)), CPU)


@pytest.mark.parametrize("precision", ["float16", "bfloat16"])
def test_a_precision_allows_its_own_rounding_and_no_more(precision):
    accuracy, generator = Accuracy(precision), torch.Generator().manual_seed(0)
    a, b = 9 * torch.randn(2, 30, 30, generator=generator)
    info = torch.finfo(torch.float32)
    extremes = torch.tensor(
        [info.max, info.min, info.tiny, -info.tiny * info.eps, torch.inf, torch.nan, -0.0, 3]
    )

    def in_16_bits(function):
        return lambda *args: function(*(x.to(accuracy.dtype) for x in args)).float()

    def sum_of_products(x, y):
        return (x[:, :, None] * y).sum(1)

    for function, args, special in [
        (sum_of_products, (a, b), None),
        (lambda x, y: (x / y).floor(), (a, a.abs() / 2.9999), None),
        (torch.mul, (extremes, extremes[:, None]), Special.ELEMENTWISE),
    ]:
        rival = in_16_bits(function)
        assert mismatch_with(Accuracy(), function, rival, *args, special=special)
        assert mismatch_with(accuracy, function, rival, *args, special=special) is None
    assert mismatch_with(accuracy, torch.mm, lambda x, y: x[:, 1:] @ y[1:], a, b)
    assert mismatch_with(accuracy, torch.mul, lambda x, y: x * y * 1.15, a, b)
    assert mismatch_with(accuracy, torch.ge, torch.gt, a, a.clone())
    assert mismatch_with(
        accuracy,
        torch.neg,
        lambda x: (-x).nan_to_num(0, torch.inf, -torch.inf),
        extremes,
        special=Special.ELEMENTWISE,
    )
    assert mismatch_with(accuracy, torch.neg, lambda x: -x * 1.001, a.double())


def test_given_tolerances_replace_the_usual_ones():
    x = torch.tensor([1.0, 100.0])
    assert mismatch_with(Accuracy(rtol=0.02), torch.clone, lambda x: x * 1.01, x) is None
    assert mismatch_with(Accuracy(atol=0.02), torch.clone, lambda x: x * 1.01, x)
    assert mismatch_with(Accuracy(rtol=0, atol=0), torch.clone, lambda x: x.nextafter(x + 1), x)
