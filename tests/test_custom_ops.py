import re

import pytest
import torch
import torch.nn.functional as F
from helpers import ROOT, run_python
from torch.autograd import forward_ad

import torch_ort
from torch_ort.lower import Number, Unsupported


@torch_ort.define_op("test_ops::softsign(Tensor x) -> Tensor")
def softsign(g, x):
    return g.op("Softsign", x)


@torch_ort.define_op("test_ops::scale_(Tensor(a!) x, float factor) -> Tensor(a!)")
def scale_(g, x, factor: Number):
    g.write(x, x * factor)


def test_an_op_runs_on_the_provider(device, mode):
    x = torch.randn(3, 4)
    with torch_ort.strict():
        torch.testing.assert_close(torch.ops.test_ops.softsign(x.to(device).T).cpu(), F.softsign(x.T))


def test_sizes_and_numbers_need_no_new_session():
    with torch_ort.immediate():
        scale_(torch.ones(3).to("ort"), 2.0)
        torch_ort.reset_stats()
        assert scale_(torch.ones(2).to("ort"), 5.0).tolist() == [5, 5]
    assert torch_ort.stats().sessions_created == 0


def test_a_missing_gradient_is_an_error():
    x = torch.randn(3).to("ort").requires_grad_()
    y = softsign(x) + x
    with pytest.raises(NotImplementedError, match="test_ops::softsign has no gradient"):
        y.sum().backward()
    with pytest.raises(RuntimeError, match="overwrites an argument and has no gradient"):
        scale_(x * 2, 3.0)
    with forward_ad.dual_level(), pytest.raises(NotImplementedError, match="no forward-mode derivative"):
        softsign(torch._make_dual(x.detach(), x.detach(), 0))


def test_autograd_notices_an_overwritten_tensor():
    w, x = torch.ones(3).to("ort").requires_grad_(), torch.ones(3).to("ort")
    y = (w * x).sum()
    scale_(x, 2.0)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.backward()


@pytest.mark.filterwarnings("ignore:.*falls back")
def test_a_cpu_kernel_is_the_counted_fallback():
    @torch_ort.define_op("test_ops::double_floats(Tensor x) -> Tensor")
    def double_floats(g, x):
        if not x.is_float:
            raise Unsupported
        return x * 2

    torch.library.register_kernel(double_floats, "cpu", lambda x: x * 2)
    torch_ort.reset_stats()
    for x in (torch.tensor([3]), torch.tensor([3]).to("ort"), torch.tensor([3.0]).to("ort")):
        assert double_floats(x).tolist() == [6]
    assert torch_ort.stats().fallbacks == {"test_ops::double_floats": 1}


def test_an_op_may_return_a_list():
    @torch_ort.define_op("test_ops::powers(Tensor x, int count=2) -> Tensor[]")
    def powers(g, x, count):
        return [x**n for n in range(1, count + 1)]

    assert [y.item() for y in powers(torch.tensor(2.0).to("ort"), 3)] == [2, 4, 8]


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        ("f(Tensor x) -> Tensor", "needs a namespace"),
        ("test_ops::f(int n) -> Tensor", "needs a Tensor argument"),
        ("test_ops::f(Tensor x, *, Tensor y) -> Tensor", "keyword-only"),
        ("test_ops::f(Tensor x) -> int", "must return Tensors"),
        ("test_ops::f(Tensor(a) x) -> Tensor(a)", "must not return a view"),
    ],
)
def test_bad_schemas_are_refused(schema, message):
    with pytest.raises(ValueError, match=message):
        torch_ort.define_op(schema)


def test_mistakes_in_the_function_are_errors():
    x = torch.ones(2, 3).to("ort")
    too_few = torch_ort.define_op("test_ops::too_few(Tensor x) -> (Tensor, Tensor)")(lambda g, x: x)
    with pytest.raises(TypeError, match="must return a Value for each new tensor"):
        too_few(x)
    unknown = torch_ort.define_op("test_ops::unknown(Tensor x) -> Tensor")(
        lambda g, x: g.op("NoSuchOp", x, shape=x.shape)
    )
    with torch_ort.immediate(), pytest.raises(RuntimeError, match="NoSuchOp"):
        unknown(x)
    misshapen = torch_ort.define_op("test_ops::misshapen(Tensor x) -> Tensor")(
        lambda g, x: g.op("Concat", x, x, shape=x.shape, axis=0)
    )
    with pytest.raises(RuntimeError, match=r"(?i)shape"):
        misshapen(x).cpu()
    assert (x + 1).sum().item() == 12


def test_the_manuals_examples_run():
    users_part = (ROOT / "docs" / "adding-ops.md").read_text().partition("## Lowering an aten op")[0]
    examples = re.findall(r"```python\n(.*?)```", users_part, re.DOTALL)
    names = {}
    exec("\n".join(examples), names)
    x = torch.randn(5).requires_grad_()
    on_device = x.detach().to("ort").requires_grad_()
    expected, actual = F.softsign(x), names["softsign"](on_device)
    torch.autograd.backward([expected.sum(), actual.sum()])
    torch.testing.assert_close((actual.cpu(), on_device.grad.cpu()), (expected, x.grad))
    assert names["decay_"](torch.ones(2).to("ort"), 0.25).tolist() == [0.75, 0.75]


def gradients(function, *tensors):
    leaves = [x.detach().requires_grad_() for x in tensors]
    y = function(*leaves)
    return [x.detach().cpu() for x in (y, *torch.autograd.grad((y * y).sum(), leaves))]


@pytest.mark.parametrize(("trans_a", "trans_b"), [(0, 0), (0, 1), (1, 0), (1, 1)])
@pytest.mark.parametrize("inner", [4, 0])
def test_gemm(device, trans_a, trans_b, inner):
    def reference(a, b, c):
        return torch.addmm(c, a.T if trans_a else a, b.T if trans_b else b, alpha=0.5, beta=2)

    def gemm(a, b, c):
        return torch.ops.ort.gemm(a, b, c, 0.5, 2.0, trans_a, trans_b)

    a, b = torch.randn(3, inner), torch.randn(inner, 5)
    tensors = a.T.contiguous() if trans_a else a, b.T.contiguous() if trans_b else b, torch.randn(5)
    actual = gradients(gemm, *[x.to(device) for x in tensors])
    torch.testing.assert_close(actual, gradients(reference, *tensors))


def test_my_cat(device):
    tensors = [torch.randn(2, n) for n in (1, 0, 3)]
    actual = gradients(lambda *xs: torch.ops.ort.my_cat(xs, -1), *[x.to(device) for x in tensors])
    torch.testing.assert_close(actual, gradients(lambda *xs: torch.cat(xs, -1), *tensors))


def test_batchnorm_inplace(device, mode):
    x, scale, bias, mean, var = torch.randn(4, 3, 5), *torch.rand(4, 3)
    moved = [t.to(device) for t in (x, scale, bias, mean, var)]
    results = torch.ops.ort.batchnorm_inplace(*moved, 1e-5, 0.9)
    assert all(result is moved[i] for result, i in zip(results, (0, 3, 4), strict=True))
    batch_var, batch_mean = torch.var_mean(x, (0, 2), correction=0)
    y = F.batch_norm(x, None, None, scale, bias, training=True)
    expected = [y, 0.9 * mean + 0.1 * batch_mean, 0.9 * var + 0.1 * batch_var]
    torch.testing.assert_close([result.cpu() for result in results], expected)


def test_the_ort_ops_check_their_arguments():
    x = torch.ones(2, 3).to("ort")
    with pytest.raises(RuntimeError, match="cannot be multiplied"):
        torch.ops.ort.gemm(x, x, x, 1.0, 1.0, 0, 0)
    with pytest.raises(RuntimeError, match="does not broadcast"):
        torch.ops.ort.gemm(x, x, x, 1.0, 1.0, 0, 1)
    with pytest.raises(RuntimeError, match="sizes must match"):
        torch.ops.ort.my_cat([x, x.T], 0)
    with pytest.raises(RuntimeError, match=r"to have shape \[3\]"):
        torch.ops.ort.batchnorm_inplace(x, x[0], x[0], x[0], x[:, 0], 1e-5, 0.9)


def test_defined_ops_are_released_quietly_at_exit():
    assert "Traceback" not in run_python("import torch_ort").stderr
