import math

import pytest
import torch
import torch.nn.functional as F
from helpers import assert_matches_cpu

import torch_ort

aten = torch.ops.aten

# The input's shape, the weight's, and options. Whole numbers make every order of summation exact.
CASES = {
    "several samples in a tile": ((7, 3, 5, 6), (4, 3, 3, 3), {"padding": 1}),
    "several tiles in a sample": ((2, 40, 30, 27), (5, 40, 3, 3), {"padding": (2, 0)}),
    "one long row": ((1, 2, 9000), (6, 2, 5), {"stride": 2, "padding": 2}),
    "strided with a rest": ((2, 4, 12, 11), (6, 2, 2, 3), {"stride": (3, 2), "groups": 2}),
    "dilated": ((2, 2, 9, 12), (3, 2, 3, 2), {"dilation": (2, 3), "padding": 3}),
    "stride beyond the input": ((2, 2, 3, 3), (3, 2, 1, 1), {"stride": 7}),
    "depthwise": ((3, 5, 9, 13), (5, 1, 3, 3), {"groups": 5, "padding": 1}),
    "depthwise with two filters": ((2, 3, 21), (6, 1, 4), {"groups": 3, "stride": 2, "padding": 3}),
    "volume": ((2, 4, 4, 5, 6), (4, 2, 2, 3, 2), {"groups": 2, "stride": (1, 2, 1), "padding": 1}),
    "empty batch": ((0, 2, 4, 4), (3, 2, 3, 3), {}),
}


def whole(*shape, dtype=torch.float32):
    return torch.randint(-3, 4, shape).to(dtype)


def with_gradients(convolve, transposed=False, **options):
    """Also gives the gradients, for a cotangent of whole numbers."""

    def run(x, weight):
        bias = torch.arange(weight.shape[1] * options.get("groups", 1) if transposed else len(weight))
        leaves = [t.detach().requires_grad_() for t in (x, weight, bias.to(x))]
        y = convolve(*leaves, **options)
        cotangent = (torch.arange(y.numel()) % 5 - 2).view(y.shape).to(y)
        return y, torch.autograd.grad(y, leaves, cotangent)

    return run


@pytest.mark.parametrize("case", CASES)
def test_convolution(case, device):
    shape, weight, options = CASES[case]
    run = with_gradients(getattr(F, f"conv{len(shape) - 2}d"), **options)
    assert_matches_cpu(run, whole(*shape), whole(*weight), device=device)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(
    "options",
    [
        {"stride": 2, "padding": 1, "output_padding": (1, 0)},
        {"dilation": 3, "output_padding": 2},
        {"stride": (3, 1), "padding": 2, "groups": 4},
    ],
    ids=str,
)
def test_transposed(options, dtype, device):
    run = with_gradients(F.conv_transpose2d, transposed=True, **options)
    assert_matches_cpu(run, whole(2, 4, 5, 6, dtype=dtype), whole(4, 1, 3, 2, dtype=dtype), device=device)


def test_integers_are_exact():
    assert_matches_cpu(
        F.conv2d, whole(1, 2, 4, 4, dtype=torch.int64) + 2**55, whole(3, 2, 2, 2, dtype=torch.int64)
    )


@pytest.mark.parametrize("groups", [1, 2])
def test_nan_reaches_only_the_gradients_that_depend_on_it(groups, device):
    x, weight, grad = whole(2, 2, 6, 7), whole(2, 2 // groups, 2, 2), whole(2, 2, 3, 3)
    x[..., 6] = math.nan  # No window covers this column.
    grad[0, 0, 1, 2] = math.nan

    def gradients(*operands):
        return aten.convolution_backward(
            *operands, None, [2], [0], [1], False, [0], groups, [True, True, False]
        )[:2]

    assert_matches_cpu(gradients, grad, x, weight, device=device)


def test_second_derivative():
    def penalty(x, weight):
        y = F.conv2d(x, weight, stride=2, padding=1)
        return torch.autograd.grad(y.square().sum(), x, create_graph=True)

    assert_matches_cpu(penalty, whole(2, 2, 6, 5), whole(3, 2, 3, 3), grad=True, rtol=1e-4, atol=1e-3)


def test_channels_last_is_kept():
    x, weight = whole(2, 3, 5, 5).contiguous(memory_format=torch.channels_last), whole(4, 3, 3, 3)
    assert_matches_cpu(with_gradients(F.conv2d), x, weight)
    assert F.conv2d(x.ort(), weight.ort()).stride() == F.conv2d(x, weight).stride()


def test_private_entry_points():
    x, weight, options = (
        whole(1, 2, 4, 4),
        whole(3, 2, 2, 2),
        (None, [1, 1], [0, 0], [1, 1], False, [0, 0], 1),
    )
    assert_matches_cpu(lambda *a: torch._convolution(*a, *options, False, False, False, False), x, weight)
    assert aten.convolution_overrideable(x.ort(), weight.ort(), *options).cpu().equal(F.conv2d(x, weight))


def test_new_sizes_need_no_new_session():
    def step(batch, side):
        x = whole(batch, 2, side, side).ort().requires_grad_()
        y = F.max_pool2d(F.conv2d(x, weight, stride=2, padding=1), 2, ceil_mode=True)
        y = F.interpolate(F.avg_pool2d(y, 2, ceil_mode=True), scale_factor=1.5, mode="bilinear")
        torch.autograd.grad(y, [x, weight], y)

    weight = whole(5, 2, 3, 3).ort().requires_grad_()
    with torch_ort.immediate():
        step(3, 16)
        torch_ort.reset_stats()
        step(1, 21)
        step(4, 18)
    assert torch_ort.stats().sessions_created == 0


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ((1, 3, 4, 4), {}, "to have 2 channels, but got 3"),
        ((1, 2, 2, 4), {}, "Kernel size can't be greater than actual input size"),
        ((1, 2, 4, 4), {"stride": 0}, "non-positive stride"),
        ((1, 2, 4, 4), {"groups": 0}, "non-positive groups"),
        ((1, 2, 4, 4), {"padding": -1}, "negative padding"),
    ],
)
def test_bad_arguments(shape, options, message):
    with pytest.raises(RuntimeError, match=message):
        F.conv2d(whole(*shape).ort(), whole(3, 2, 3, 3).ort(), **options)


@pytest.mark.parametrize("shape", [(2, 3, 7, 12), (3, 5, 4), (0, 1, 5, 5)])
def test_unfold_and_fold(shape, device):
    options = {"kernel_size": (2, 3), "dilation": (2, 1), "padding": (1, 2), "stride": (1, 2)}

    def there_and_back(x):
        columns = F.unfold(x, **options)
        return columns, F.fold(columns, shape[-2:], **options)

    assert_matches_cpu(there_and_back, torch.randn(shape), device=device, grad=True)
