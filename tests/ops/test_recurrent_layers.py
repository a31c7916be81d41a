"""Recurrent layers that run whole, and the packing of their sequences."""

import contextlib
import copy
import math

import pytest
import torch
from helpers import assert_matches_cpu, run_python
from torch import nn
from torch.func import functional_call
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import torch_ort

KINDS = {
    "lstm": nn.LSTM,
    "gru": nn.GRU,
    "rnn_tanh": nn.RNN,
    "rnn_relu": lambda *args, **options: nn.RNN(*args, nonlinearity="relu", **options),
}
LAYER, GRADIENTS = "ort::recurrent_layer", "ort::recurrent_layer_backward"
LONG_SUMS = {"atol": 1e-4, "rtol": 1e-4}

each_kind = pytest.mark.parametrize("kind", KINDS)


@pytest.fixture(params=["alone", "fused"])
def stage(request):
    with torch_ort.testing.stage(request.param):
        yield


def first_states(module, batch):
    shape = (module.num_layers * (1 + module.bidirectional), batch, module.hidden_size)
    return (torch.randn(shape), torch.randn(shape)) if isinstance(module, nn.LSTM) else torch.randn(shape)


def results_of(forward, x, states=None, lengths=None):
    if lengths is None:
        return forward(x, states)
    y, last = forward(pack_padded_sequence(x, lengths, enforce_sorted=False), states)
    return y.data, last


def assert_layer_matches(module, x, states=None, lengths=None, pick=lambda results: results, **options):
    def function(parameters, x, states):
        return pick(results_of(lambda *args: functional_call(module, parameters, args), x, states, lengths))

    assert_matches_cpu(function, dict(module.named_parameters()), x, states, **{"grad": True, **options})


def ops_in(graphs):
    return [op for graph in graphs for op in graph.ops]


@each_kind
@pytest.mark.parametrize("lengths", [None, [2, 5, 1, 5, 3]], ids=["padded", "packed"])
@pytest.mark.parametrize(
    "options", [{}, {"bias": False, "bidirectional": True}, {"num_layers": 2, "bidirectional": True}], ids=str
)
def test_values_and_gradients(kind, lengths, options, stage):
    module = KINDS[kind](3, 19, **options)
    assert_layer_matches(module, torch.randn(5, 5, 3), first_states(module, 5), lengths)


@each_kind
@pytest.mark.parametrize("shape", [(1, 1, 3), (1, 9, 3), (9, 1, 3), (4, 3)], ids=str)
def test_one_step_and_one_sequence(kind, shape, stage):
    assert_layer_matches(KINDS[kind](3, 16, 2, bidirectional=True), torch.randn(shape))


@pytest.mark.parametrize("kind", ["lstm", "gru"])
@pytest.mark.parametrize("is_packed", [False, True])
@pytest.mark.parametrize(
    ("batch", "hidden", "bidirectional"), [(23, 70, False), (23, 70, True), (3, 330, False)]
)
def test_layers_that_are_worth_threads(kind, is_packed, batch, hidden, bidirectional):
    module = KINDS[kind](5, hidden, bidirectional=bidirectional)
    lengths = torch.randint(1, 8, (batch,)) if is_packed else None
    assert_layer_matches(module, torch.randn(7, batch, 5), first_states(module, batch), lengths, **LONG_SUMS)


@each_kind
@pytest.mark.parametrize("steps", [1, 4])
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("stage", torch_ort.testing.STAGES)
def test_inference(kind, steps, mode, stage):
    module = KINDS[kind](3, 5, 2, bidirectional=True)
    with mode(), torch_ort.capture() as graphs, torch_ort.testing.stage(stage):
        assert_layer_matches(module, torch.randn(steps, 2, 3), grad=False)
    assert ops_in(graphs).count(LAYER) == 2


@pytest.mark.parametrize(("kind", "result"), [("lstm", 0), ("lstm", 1), ("lstm", 2), ("gru", 0), ("gru", 1)])
def test_a_gradient_through_one_result_alone(kind, result):
    module = KINDS[kind](3, 4, bidirectional=True)
    assert_layer_matches(module, torch.randn(3, 2, 3), pick=lambda results: tree_leaves(results)[result])


@pytest.mark.parametrize("name", ["weight_ih_l0", "weight_hh_l0", "bias_hh_l0_reverse"])
def test_the_gradient_of_one_parameter_alone(name):
    module = nn.GRU(3, 4, bidirectional=True).requires_grad_(False)

    def function(parameter):
        moved = copy.deepcopy(module).to(parameter.device)
        return functional_call(moved, {name: parameter}, torch.ones(3, 2, 3, device=parameter.device))

    assert_matches_cpu(function, getattr(module, name), grad=True)


@each_kind
@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf, 1e4])
def test_a_special_value_stays_in_its_sequence(kind, value, stage):
    x = torch.randn(4, 3, 3)
    x[1, 1, 0] = x[3, 2, 0] = value  # The second is padding.
    assert_layer_matches(KINDS[kind](3, 5, bidirectional=True), x, lengths=[4, 3, 2], **LONG_SUMS)


@each_kind
def test_results_have_the_layouts_of_cpu_and_are_no_views(kind):
    module, x = KINDS[kind](3, 4, batch_first=True), torch.randn(2, 5, 3)
    assert_layer_matches(module, x)
    expected = tree_leaves(module(x))
    for ours, theirs in zip(tree_leaves(module.to("ort")(x.to("ort"))), expected, strict=True):
        assert ours.stride() == theirs.stride() and not ours.detach_().requires_grad


def test_results_may_be_overwritten_before_the_backward_pass():
    assert_layer_matches(
        nn.GRU(3, 4), torch.randn(3, 2, 3), pick=lambda results: [y.mul_(2) for y in results]
    )


def test_an_overwritten_weight_is_noticed():
    module = nn.GRU(3, 4).to("ort")
    y = module(torch.randn(3, 2, 3).to("ort"))[0]
    module.weight_hh_l0.detach().zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_dropout_lies_between_layers_in_training():
    module, x = nn.LSTM(3, 8, 2, dropout=0.5), torch.randn(4, 2, 3)
    assert_layer_matches(module.eval(), x)
    assert_layer_matches(nn.LSTM(3, 8, 2, dropout=1.0), x)
    module, x = module.train().to("ort"), x.to("ort")
    torch.manual_seed(1)
    whole = module(x)
    torch.manual_seed(1)
    with FlopCounterMode(display=False):
        by_cells = module(x)
    torch.testing.assert_close(whole, by_cells)


@each_kind
@pytest.mark.parametrize("lengths", [None, [2, 3]], ids=["padded", "packed"])
def test_second_derivatives_when_a_state_comes_from_the_same_weights(kind, lengths):
    module = KINDS[kind](3, 4, bidirectional=True)

    def function(parameters, x):
        def forward(*args):
            return functional_call(module, parameters, args)

        y, _ = results_of(forward, x, results_of(forward, x, None, lengths)[1], lengths)
        return torch.autograd.grad(y.square().sum(), [x, *parameters.values()], create_graph=True)

    assert_matches_cpu(
        function, dict(module.named_parameters()), torch.randn(3, 2, 3), grad=True, **LONG_SUMS
    )


def test_batched_gradients():
    module = nn.GRU(3, 4)

    def function(x):
        moved = copy.deepcopy(module).to(x.device)
        return torch.autograd.functional.jacobian(lambda x: moved(x)[0], x, vectorize=True)

    assert_matches_cpu(function, torch.randn(2, 2, 3))


def test_a_checkpoint_and_two_backward_passes():
    module = nn.LSTM(3, 4)

    def function(x):
        y = checkpoint(copy.deepcopy(module).to(x.device), x, use_reentrant=False)[0]
        return y, torch.autograd.grad(y.sum(), x, retain_graph=True)

    assert_matches_cpu(function, torch.randn(3, 2, 3), grad=True)


class Passing(TorchDispatchMode):
    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        return op(*args, **kwargs or {})


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize("case", ["float64", "projections", "empty batch", "dispatch mode", "provider"])
def test_other_layers_run_by_cells(case, test_provider):
    module = nn.LSTM(3, 4, proj_size=2 * (case == "projections"))
    x = torch.randn(3, 0 if case == "empty batch" else 2, 3)
    if case == "float64":
        module, x = module.double(), x.double()
    device = test_provider if case == "provider" else "ort"
    mode = Passing() if case == "dispatch mode" else contextlib.nullcontext()
    with torch_ort.capture() as graphs, mode:
        assert_layer_matches(module, x, device=device)
    assert LAYER not in ops_in(graphs)


@pytest.mark.parametrize("lengths", [None, [2, 4, 1]], ids=["padded", "packed"])
@each_kind
def test_the_standard_form_computes_the_same(kind, lengths, test_provider):
    layer, gradients = torch.ops.ort.recurrent_layer, torch.ops.ort.recurrent_layer_backward
    module, x, sizes = KINDS[kind](3, 5, bidirectional=True), torch.randn(4, 3, 3), None
    if lengths:
        x, sizes, *_ = pack_padded_sequence(x, lengths, enforce_sorted=False)
    states, parameters = tree_leaves(first_states(module, 3)), [p.detach() for p in module.parameters()]

    def on(device):
        tensors = [x.to(device), None if sizes is None else sizes.to(device)]
        tensors += [[tensor.to(device) for tensor in group] for group in (states, parameters)]
        results = layer(kind, *tensors, True)
        saved, grads = results[-4:], [y.cos() for y in results[:-4]]
        return results + gradients(kind, *tensors, saved, grads, [True] * (1 + len(states) + len(parameters)))

    torch.testing.assert_close(on(test_provider), on("ort"), check_device=False)


def test_new_lengths_build_nothing():
    module = nn.GRU(3, 4, batch_first=True, bidirectional=True).to("ort")

    def step(lengths):
        x = torch.randn(len(lengths), max(lengths), 3).to("ort").requires_grad_()
        packed = pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False)
        module.zero_grad()
        pad_packed_sequence(module(packed)[0], batch_first=True)[0].sum().backward()
        module.weight_ih_l0.data.sub_(module.weight_ih_l0.grad, alpha=1e-3)
        module.weight_ih_l0_reverse.data.sub_(module.weight_ih_l0_reverse.grad, alpha=1e-3)
        x.grad.cpu()

    for lengths in ([2, 5, 3], [6, 2, 4], [3, 7, 7]):
        step(lengths)
    with torch_ort.capture() as graphs:
        step([40, 9, 300])
        step([11, 12, 2])
    # Unpacking reads the order of the sequences back, so a step has two flushes.
    assert len(graphs) == 4 and not any(graph.built for graph in graphs)
    assert ops_in(graphs).count(LAYER) == ops_in(graphs).count(GRADIENTS) == 2


BAD_CALLS = {
    "features": lambda x, h, w: torch.gru(x[..., :2], h, w, True, 1, 0, False, False, False),
    "batch": lambda x, h, w: torch.gru(x, h.repeat(1, 2, 1), w, True, 1, 0, False, False, False),
    "layers": lambda x, h, w: torch.gru(x, h, w, True, 2, 0, False, False, False),
    "parameters": lambda x, h, w: torch.gru(x, h, w[:3], True, 1, 0, False, False, False),
    "no steps": lambda x, h, w: torch.gru(x[:0], h, w, True, 1, 0, False, False, False),
    "dtype": lambda x, h, w: torch.gru(x, h.double(), w, True, 1, 0, False, False, False),
    "rows": lambda x, h, w: torch.gru(x[0], torch.tensor([2, 2]), h, w, True, 1, 0, False, False),
    "unsorted": lambda x, h, w: pack_padded_sequence(x, [1, 2]),
    "no length": lambda x, h, w: pack_padded_sequence(x, [2, 0]),
    "lengths": lambda x, h, w: pack_padded_sequence(x, [2]),
    "too short": lambda x, h, w: torch._pad_packed_sequence(x[:, 0], torch.tensor([2, 1]), False, 0, 1),
}


@pytest.mark.parametrize("name", BAD_CALLS)
def test_bad_input_raises_as_on_cpu(name):
    for device in ("cpu", "ort"):
        weights = list(nn.GRU(3, 4).to(device).parameters())
        with pytest.raises(RuntimeError):
            BAD_CALLS[name](torch.ones(3, 2, 3, device=device), torch.ones(1, 2, 4, device=device), weights)


@pytest.mark.parametrize("sizes", [[2, 2], [1, 2], [3], [2, 2, -1]])
def test_the_kernel_refuses_bad_batch_sizes(sizes):
    x, state, weight = (torch.ones(shape, device="ort") for shape in [(3, 4), (1, 2, 4), (4, 4)])
    with pytest.raises(RuntimeError, match="batch_sizes must"):
        sizes = torch.tensor(sizes, device="ort")
        torch.ops.ort.recurrent_layer("rnn_tanh", x, sizes, [state], [weight, weight], False)[0].cpu()


@pytest.mark.parametrize("batch_first", [False, True])
@pytest.mark.parametrize("features", [(), (2, 3)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int64])
def test_packing_and_padding(batch_first, features, dtype, device):
    def function(x):
        packed = pack_padded_sequence(x, [2, 4, 1, 2], batch_first, enforce_sorted=False)
        padded = [pad_packed_sequence(packed, batch_first, -7, length) for length in (None, 6)]
        plain = torch._pad_packed_sequence(packed.data, packed.batch_sizes, batch_first, 0, -1)[0]
        return packed.data, packed.batch_sizes, padded, plain.stride()

    x = (torch.randn(*((4, 5) if batch_first else (5, 4)), *features) * 9).to(dtype)
    assert_matches_cpu(function, x, device=device, grad=dtype == torch.float32)


@pytest.mark.parametrize("instructions", ["baseline", "avx2"])
def test_other_instruction_sets(instructions):
    arguments = ["-q", __file__, "-k", "(values_and_gradients and alone) or special_value or threads"]
    run_python(
        f"import pytest; raise SystemExit(pytest.main({arguments}))", env={"TORCH_ORT_SIMD": instructions}
    )
