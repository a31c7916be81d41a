import copy
import math

import pytest
import torch
import torch.nn.functional as F
from helpers import assert_matches_cpu
from torch import nn

import torch_ort
from torch_ort.capture import capture


def heads(count=4, length=5):
    return torch.randn(2, length, count, 8).transpose(1, 2)


def padding(*lengths):
    return torch.arange(5) >= torch.tensor(lengths)[:, None]


def assert_module_matches(module, *args, device="ort", **kwargs):
    moved = copy.deepcopy(module).to(device)
    on_device = {id(x): x.to(device) for x in (*args, *kwargs.values()) if isinstance(x, torch.Tensor)}
    with torch.no_grad(), torch_ort.strict():
        expected = module(*args, **kwargs)
        actual = moved(
            *[on_device[id(x)] for x in args], **{k: on_device.get(id(x), x) for k, x in kwargs.items()}
        )
    torch.testing.assert_close(actual, expected, check_device=False, equal_nan=True)


@pytest.mark.parametrize("key_heads", [4, 2, 1])
@pytest.mark.parametrize("options", [{}, {"is_causal": True}, {"scale": -0.3}])
def test_attention_with_shared_keys(key_heads, options, device):
    def attend(query, key, value):
        return F.scaled_dot_product_attention(query, key, value, enable_gqa=True, **options)

    assert_matches_cpu(attend, heads(), heads(key_heads, 7), heads(key_heads, 7), device=device, grad=True)


@pytest.mark.parametrize("shape", [(5, 5), (2, 1, 1, 5), (2, 4, 5, 5), (4, 5, 5)])
def test_a_query_that_sees_no_key_gives_zeros(shape, device):
    mask = torch.rand(shape) < 0.7
    mask[0] = False
    assert_matches_cpu(
        F.scaled_dot_product_attention, heads(), heads(), heads(), mask, device=device, grad=True
    )


@pytest.mark.parametrize(("queries", "keys", "key_heads"), [(301, 259, 4), (200, 403, 2), (1, 70_000, 1)])
@pytest.mark.parametrize("mask", [None, "causal", "keys", "queries", "all"])
def test_long_sequences(queries, keys, key_heads, mask):
    shapes = {"keys": (2, 1, 1, keys), "queries": (queries, 1), "all": (1, 4, queries, keys)}
    visible = torch.rand(shapes[mask]) < 0.8 if mask in shapes else None

    def attend(*args):
        return F.scaled_dot_product_attention(*args, is_causal=mask == "causal", enable_gqa=True)

    args = heads(4, queries), heads(key_heads, keys), heads(key_heads, keys), visible
    assert_matches_cpu(attend, *args, grad=True)


@pytest.mark.parametrize(("queries", "keys", "width"), [(2, 1, 1), (7, 33, 5), (97, 130, 24), (11, 50, 150)])
@pytest.mark.parametrize("order", [(0, 1, 2, 3), (2, 0, 1, 3), (1, 2, 0, 3), (0, 1, 3, 2)])
@pytest.mark.parametrize("is_causal", [False, True])
def test_any_width_and_order_in_memory(queries, keys, width, order, is_causal):
    def stored(length, order):
        return torch.empty_permuted((2, 3, length, width), order).normal_()

    args = stored(queries, order), stored(keys, (0, 2, 1, 3)), stored(keys, order)
    assert_matches_cpu(lambda *x: F.scaled_dot_product_attention(*x, is_causal=is_causal), *args, grad=True)


def test_long_sequences_never_hold_all_their_scores():
    x = heads(length=400).to("ort").requires_grad_()
    with capture() as graphs:
        F.scaled_dot_product_attention(x, x, x, is_causal=True).sum().backward()
    nodes = {op for graph in graphs for op in graph.provider_nodes}
    assert {"Attention", "AttentionBackward"} <= nodes
    assert not nodes & {"MatMul", "FusedMatMul"}


def test_a_learned_bias_gets_its_gradient():
    assert_matches_cpu(
        F.scaled_dot_product_attention, heads(), heads(), heads(), torch.randn(5, 5), grad=True
    )


def test_heads_can_be_joined_by_a_view_as_on_cpu():
    assert_matches_cpu(
        lambda x: F.scaled_dot_product_attention(x, x, x).transpose(1, 2).view(2, 5, 32), heads()
    )


def test_a_new_length_needs_no_session():
    with torch_ort.immediate():
        for length in (5, 6, 9, 13):
            torch_ort.reset_stats()
            x = heads(length=length).to("ort")
            F.scaled_dot_product_attention(x, x, x, is_causal=True).cpu()
    assert torch_ort.stats().sessions_created == 0


@pytest.mark.parametrize(
    "options",
    [
        {"need_weights": False},
        {"average_attn_weights": False, "key_padding_mask": padding(5, 2, 0)},
        {"attn_mask": torch.ones(5, 5, dtype=torch.bool).triu(1), "key_padding_mask": padding(5, 2, 3)},
    ],
)
def test_multihead_attention_in_eval(options, device):
    x = torch.randn(3, 5, 8)
    module = nn.MultiheadAttention(8, 2, batch_first=True).eval()
    assert_module_matches(module, x, x, x, device=device, **options)


@pytest.mark.filterwarnings("ignore::UserWarning")
class TestEncoderInEval:
    @staticmethod
    def encoder(mask_check=True, **options):
        layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True, **options)
        return nn.TransformerEncoder(layer, 2, mask_check=mask_check).eval()

    @pytest.mark.parametrize("mask", [None, padding(5, 2, 3), padding(4, 0, 1), ~padding(4, 2, 1)])
    @pytest.mark.parametrize(
        "options", [{}, {"activation": "gelu", "norm_first": True}, {"mask_check": False}]
    )
    def test_padded_positions_too(self, mask, options, device):
        assert_module_matches(
            self.encoder(**options), torch.randn(3, 5, 8), src_key_padding_mask=mask, device=device
        )

    def test_with_hooks(self, device):
        encoder = self.encoder()
        encoder.layers[0].linear1.register_forward_hook(lambda *_: None)
        assert_module_matches(
            encoder, torch.randn(3, 5, 8), src_key_padding_mask=padding(4, 2, 3), device=device
        )

    def test_with_a_causal_mask(self):
        assert_module_matches(self.encoder(), torch.randn(3, 5, 8), torch.full((5, 5), -math.inf).triu(1))

    def test_in_a_whole_transformer(self, mode):
        model, mask = nn.Transformer(8, 2, 1, 1, 16, batch_first=True).eval(), padding(4, 2, 3)
        source, target = torch.randn(3, 5, 8), torch.randn(3, 4, 8)
        assert_module_matches(model, source, target, src_key_padding_mask=mask, memory_key_padding_mask=mask)

    def test_under_inference_mode(self):
        encoder, x, mask = self.encoder(), torch.randn(3, 5, 8), padding(4, 2, 3)
        with torch.inference_mode():
            assert_module_matches(encoder, x, src_key_padding_mask=mask)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_other_ops_refuse_nested_tensors():
    nested = torch._nested_tensor_from_mask(torch.randn(2, 5, 3).to("ort"), ~padding(2, 3).to("ort"))
    with pytest.raises(NotImplementedError, match="nested tensors"):
        nested.softmax(-1)


def causal(*args, **options):
    """On cpu in float64: in float32, its exp keeps or loses a NaN by the place in a vector."""
    wide = [x.double() if x.is_cpu else x for x in args]
    return F.scaled_dot_product_attention(*wide, is_causal=True, **options).to(args[0].dtype)


# float32 runs our kernel, and float64 its twin.
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize(("queries", "keys", "position"), [(128, 128, 110), (608, 608, 550), (128, 608, 300)])
class TestCausalMask:
    @pytest.mark.parametrize("special", [math.nan, math.inf])
    @pytest.mark.parametrize("operand", range(4), ids=["query", "key", "value", "gradient"])
    def test_special_values_spread_as_on_cpu(self, dtype, queries, keys, position, operand, special):
        def attend(query, key, value, gradient):
            operands = [x.detach().requires_grad_() for x in (query, key, value)]
            y = causal(*operands)
            return y, torch.autograd.grad(y, operands, gradient)

        args = [torch.randn(1, 1, n, 4, dtype=dtype) for n in (queries, keys, keys, queries)]
        args[operand][0, 0, position % args[operand].shape[2], 1] = special
        assert_matches_cpu(attend, *args)

    def test_a_negative_scale(self, dtype, queries, keys, position):
        args = [torch.randn(1, 1, n, 4, dtype=dtype) for n in (queries, keys, keys)]
        assert_matches_cpu(lambda *x: causal(*x, scale=-0.5), *args, grad=True)
