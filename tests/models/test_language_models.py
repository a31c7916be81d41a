"""`generate` with the weights, caches and ways of decoding that people use, against `cpu`."""

import copy
import io
import runpy

import peft
import pytest
import torch
import transformers
from helpers import ROOT, run_python
from torchao.quantization import Int8WeightOnlyConfig, IntxWeightOnlyConfig, PerGroup, quantize_

import torch_ort

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUANTIZERS = {"int8": Int8WeightOnlyConfig(), "int4": IntxWeightOnlyConfig(torch.int4, PerGroup(32))}
# How much further from float64 than cpu's logits ours may be, as docs/language-models.md states.
MARGIN, FLOAT32_ROUNDING = 1.25, 1e-5
FAMILIES = {
    "llama": {"num_key_value_heads": 2},
    "qwen3": {"num_key_value_heads": 1, "head_dim": 32},
    "mistral": {"num_key_value_heads": 2, "sliding_window": 12},
    "gpt_neox": {},
    "gpt2": {},
}


def small(family, **options):
    """Wide enough for its first layers to start while Python records the rest."""
    sizes = {"hidden_size": 256, "intermediate_size": 1024, "num_attention_heads": 4, "num_hidden_layers": 5}
    tokens = {"vocab_size": 200, "bos_token_id": None, "eos_token_id": None, "pad_token_id": 0}
    config = transformers.AutoConfig.for_model(
        family, initializer_range=0.1, **sizes | tokens | FAMILIES[family]
    )
    return transformers.AutoModelForCausalLM.from_config(config, **options).eval()


def replies(model, lengths, **options):
    """To a padded batch of prompts of each length."""
    source, results = torch.Generator().manual_seed(0), []
    for length in lengths:
        prompts = torch.randint(1, 200, (2, length), generator=source)
        prompts[0, :3] = 0
        prompts = prompts.to(model.device)
        tokens = model.generate(prompts, attention_mask=(prompts != 0).long(), max_new_tokens=12, **options)
        results.append(tokens.tolist())
    return results


@pytest.mark.parametrize("family", FAMILIES)
def test_greedy_and_beam_search_give_the_tokens_of_cpu(family):
    model = small(family)
    ways = [{}, {"cache_implementation": "static"}, {"num_beams": 3}, {"repetition_penalty": 1.3}]
    expected = [replies(model, [9, 14], **way) for way in ways]
    with torch_ort.strict():
        assert [replies(model.to("ort"), [9, 14], **way) for way in ways] == expected


@pytest.mark.parametrize(("attention", "quantizer"), [("sdpa", None), ("eager", "int8"), ("sdpa", "int4")])
def test_a_compiled_model_gives_the_tokens_of_cpu(attention, quantizer):
    torch.compiler.reset()
    model = small("llama", attn_implementation=attention)
    if quantizer:
        quantize_(model, QUANTIZERS[quantizer])
    expected = replies(model, [9, 9], cache_implementation="static")
    model.forward = torch.compile(model.to("ort").forward, backend="ort")
    with torch_ort.strict(), torch_ort.capture(whole=False) as graphs:
        assert replies(model, [9, 9], cache_implementation="static") == expected
    longest = max(graphs[-8:], key=lambda graph: len(graph.ops))
    assert longest.provider_nodes["QuantizedGemm" if quantizer else "Gemm"] == 5 * 7 + 1


def test_a_new_prompt_length_builds_nothing():
    model = small("llama").to("ort")
    replies(model, range(5, 15))
    torch_ort.reset_stats()
    replies(model, [17, 40, 333])
    assert torch_ort.stats().sessions_created == 0


def test_sampling_stays_on_the_device():
    options = {"do_sample": True, "top_k": 20, "top_p": 0.9, "min_p": 0.01, "temperature": 0.7}
    model = small("llama").to("ort")
    with torch_ort.strict():
        first, second = replies(model, [9], **options), replies(model, [9], **options)
    assert first != second


@pytest.mark.parametrize("weights", ["bfloat16", "int8", "int4"])
def test_lora_gets_the_gradients_of_cpu(weights):
    base = small("llama", dtype=torch.bfloat16 if weights == "bfloat16" else torch.float32)
    model = peft.get_peft_model(base, peft.LoraConfig(r=4, init_lora_weights=False))
    if weights in QUANTIZERS:
        quantize_(
            model, QUANTIZERS[weights], lambda m, name: type(m) is torch.nn.Linear and "lora" not in name
        )
    tokens = torch.randint(200, (2, 12))

    def gradients(model):
        loss = model(tokens.to(model.device), labels=tokens.to(model.device)).loss
        trained = [p for p in model.parameters() if p.requires_grad]
        return torch.cat([g.flatten() for g in torch.autograd.grad(loss, trained)]).cpu()

    expected = gradients(model)
    exact = gradients(copy.deepcopy(model).double()) if weights == "bfloat16" else expected
    allowed = MARGIN * (expected - exact).norm() + 1e-4 * exact.norm()
    model.to("ort")
    for _ in range(4):
        with torch_ort.strict():
            assert (gradients(model) - exact).norm() <= allowed


@torch.no_grad()
def logits_of(model, tokens):
    """Those of a prompt, and then of one token at a time."""
    cache = transformers.DynamicCache(config=model.config)
    parts = tokens.to(model.device).split([tokens.shape[1] - 24] + [1] * 24, 1)
    return torch.cat([model(part, cache=cache).logits.cpu() for part in parts], 1).double()


@pytest.mark.parametrize("weights", ["bfloat16", "float16", "int8", "int4"])
def test_logits_are_as_close_to_float64_as_on_cpu(weights):
    dtype = torch.float32 if weights in QUANTIZERS else getattr(torch, weights)
    model = transformers.AutoModelForCausalLM.from_pretrained(SMOLLM, dtype=dtype)
    exact = copy.deepcopy(model).double()
    if weights in QUANTIZERS:
        quantize_(model, QUANTIZERS[weights])
        for name, layer in model.named_modules():
            if isinstance(layer, torch.nn.Linear):
                exact.get_submodule(name).weight = torch.nn.Parameter(layer.weight.dequantize().double())
    text = "The river rises in the hills, and by the time that it meets the sea it has turned six mills. " * 2
    tokens = transformers.AutoTokenizer.from_pretrained(SMOLLM)(text, return_tensors="pt").input_ids
    with torch.no_grad():
        expected = exact(tokens).logits
    del exact

    def error(model):
        return (logits_of(model, tokens) - expected).square().mean().sqrt()

    allowed = MARGIN * error(model) + FLOAT32_ROUNDING
    with torch_ort.strict():
        assert error(model.to("ort")) <= allowed


def test_a_checkpoint_is_not_resident_twice(tmp_path):
    code = """
        import re, sys, torch, torch_ort
        def resident():
            return int(re.search(r"VmRSS:\\s*(\\d+)", open("/proc/self/status").read())[1]) << 10
        weights = torch.load(sys.argv[1], mmap=True)
        weights[0][5_000] = 3
        torch.ones(1).to("ort").neg().cpu()
        before = resident()
        moved = [x.to("ort") for x in weights]
        print((resident() - before) / sum(x.nbytes for x in weights))
        assert all(torch.equal(x.cpu(), y) for x, y in zip(moved, weights)) and weights[0][5_000] == 3
    """
    torch.save([torch.randn(1 << 21) for _ in range(8)], tmp_path / "weights.pt")
    assert float(run_python(code, tmp_path / "weights.pt").stdout) < 1.4


@pytest.mark.parametrize("flags", [["--dtype=float32"], ["--quantize=int8"]])
def test_chat_example(flags, monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["chat.py", "--temperature=0", "--max-tokens=12", *flags])
    monkeypatch.setattr("sys.stdin", io.StringIO("What is the capital of France?\n\nAnd of Italy?\n"))
    with torch_ort.strict():
        runpy.run_path(str(ROOT / "examples" / "chat.py"))["main"]()
    output = capsys.readouterr().out
    assert 0 < output.index("Paris") < output.index("Rome")
