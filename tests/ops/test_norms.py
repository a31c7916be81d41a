import math

import pytest
import torch
import torch.nn.functional as F
from helpers import assert_matches_cpu, run_python

import torch_ort

# Sums over hundreds of terms, which the CPU takes in float32.
SUMS = {"rtol": 1e-4, "atol": 1e-4}


def batch_norm(x, weight, bias, training=True):
    mean, variance = torch.full_like(bias, 0.5), torch.full_like(bias, 2.0)
    return F.batch_norm(x, mean, variance, weight, bias, training, momentum=0.3), mean, variance


def group_norm(x, weight, bias):
    return F.group_norm(x, 2, weight, bias)


def layer_norm(x, weight, bias):
    return F.layer_norm(x.movedim(1, -1), weight.shape, weight, bias)


norms = pytest.mark.parametrize("norm", [batch_norm, group_norm, layer_norm])


@norms
@pytest.mark.parametrize("shape", [(9, 10), (3, 6, 70), (9, 38, 5, 3), (1100, 8, 2), (2, 4, 3, 2, 3)])
def test_values_and_gradients(norm, shape, device):
    x, weight, bias = torch.randn(shape), torch.randn(shape[1]), torch.randn(shape[1])
    assert_matches_cpu(norm, x, weight, bias, device=device, grad=True, **SUMS)


@pytest.mark.parametrize("norm", [batch_norm, group_norm, lambda *args: batch_norm(*args, training=False)])
def test_channels_last_is_kept(norm):
    def with_strides(*args):
        result = norm(*args)
        return result, (result[0] if isinstance(result, tuple) else result).stride()

    x = torch.randn(3, 4, 5, 6).contiguous(memory_format=torch.channels_last)
    assert_matches_cpu(with_strides, x, torch.randn(4), torch.randn(4), grad=True, **SUMS)


@norms
def test_a_mean_far_larger_than_the_spread(norm, device):
    args = [torch.randn(16, 32, 70) + 1e4, torch.ones(32), torch.zeros(32)]
    actual = norm(*[x.to(device) for x in args])
    expected = norm(*[x.double() for x in args])
    # Rounding the mean to float32 alone costs 5e-4.
    torch.testing.assert_close(actual, expected, rtol=1e-6, atol=3e-3, check_device=False, check_dtype=False)


@norms
def test_nan_stays_in_its_own_group(norm):
    x = torch.randn(3, 4, 20)
    x[0, 0, 0] = x[1, 3, 19] = math.nan
    assert_matches_cpu(norm, x, torch.randn(4), torch.randn(4), **SUMS)


@norms
@pytest.mark.parametrize("half", [torch.float16, torch.bfloat16])
def test_halves_with_float_parameters(norm, half):
    args = torch.randn(3, 8, 5).to(half), torch.randn(8), torch.randn(8)
    assert_matches_cpu(norm, *args, grad=True, rtol=2e-2, atol=2e-2)


@norms
def test_an_empty_batch(norm):
    assert_matches_cpu(norm, torch.randn(0, 4, 3), torch.randn(4), torch.randn(4), grad=True)


@norms
def test_parameters_of_another_dtype_are_refused(norm):
    x, parameter = torch.randn(3, 4, 5, device="ort"), torch.randn(4, device="ort", dtype=torch.float64)
    with pytest.raises(RuntimeError, match="mixed dtype"):
        norm(x, parameter, parameter)


@pytest.mark.parametrize(
    "op", ["_batch_norm_no_update", "_batch_norm_with_update", "_native_batch_norm_legit_no_training"]
)
def test_the_forms_that_compilers_emit(op):
    vectors = [torch.rand(3) + 0.5 for _ in range(4)]
    assert_matches_cpu(getattr(torch.ops.aten, op), torch.randn(2, 3, 4), *vectors, 0.1, 1e-5)


def test_no_spread_and_no_epsilon():
    assert_matches_cpu(torch.native_batch_norm, torch.ones(4, 3), None, None, None, None, True, 0.1, 0.0)


def test_a_cumulative_average_needs_no_new_sessions():
    modules = {where: torch.nn.BatchNorm1d(3, momentum=None).to(where) for where in ("cpu", "ort")}
    with torch_ort.immediate():
        for step in range(5):
            torch_ort.reset_stats()
            x = torch.randn(4 + step, 3)
            for where, module in modules.items():
                module(x.to(where))
    assert torch_ort.stats().sessions_created == 0
    torch.testing.assert_close(modules["ort"].state_dict(), modules["cpu"].state_dict(), check_device=False)


@pytest.mark.parametrize("dim", [0, 1, 2])
def test_weight_norm(dim):
    v = torch.randn(3, 4, 5)
    gain = torch.norm_except_dim(v, 2, dim) + 1
    assert_matches_cpu(lambda v, gain: torch._weight_norm(v, gain, dim), v, gain, grad=True)


@pytest.mark.parametrize("instructions", ["baseline", "avx2"])
def test_kernels_on_lesser_instruction_sets(instructions):
    code = """
        import torch, torch.nn.functional as F
        from tests.helpers import assert_matches_cpu
        def function(x):
            norms = F.layer_norm(x, [70]), F.instance_norm(x), F.batch_norm(x[0], None, None, training=True)
            return *norms, torch.ops.aten._safe_softmax(x, -1)
        assert_matches_cpu(function, torch.randn(2, 9, 70), grad=True, rtol=1e-4, atol=1e-5)
    """
    run_python(code, env={"TORCH_ORT_SIMD": instructions})
