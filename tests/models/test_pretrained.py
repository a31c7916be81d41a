"""Pretrained weights from the Hugging Face hub, wholly on ORT, against `cpu`."""

import pytest
import torch
import transformers

import torch_ort


def test_distilgpt2_generates():
    name = "distilbert/distilgpt2"
    model = transformers.AutoModelForCausalLM.from_pretrained(name)
    prompt = transformers.AutoTokenizer.from_pretrained(name)(
        "The quickest way to learn is", return_tensors="pt"
    )
    greedy, beams = {"min_new_tokens": 40, "max_new_tokens": 40}, {"max_new_tokens": 8, "num_beams": 3}
    expected = [model.generate(**prompt, **settings).tolist() for settings in (greedy, beams)]
    model, prompt = model.to("ort"), prompt.to("ort")
    with torch_ort.strict():
        assert [model.generate(**prompt, **settings).tolist() for settings in (greedy, beams)] == expected
        sampled = model.generate(
            **prompt, do_sample=True, top_p=0.9, max_new_tokens=8, num_return_sequences=4
        )
    assert len({tuple(row) for row in sampled.tolist()}) > 1


def sentences(name):
    texts = ["A short one.", "And a rather longer sentence, so that the other is padded."]
    return transformers.AutoTokenizer.from_pretrained(name)(texts, padding=True, return_tensors="pt")


@pytest.mark.parametrize(
    ("name", "kind", "make_inputs"),
    [
        ("sentence-transformers/all-MiniLM-L6-v2", "AutoModel", sentences),
        (
            "microsoft/resnet-50",
            "AutoModelForImageClassification",
            lambda _: {"pixel_values": torch.randn(1, 3, 224, 224)},
        ),
    ],
)
@torch.no_grad()
def test_outputs_agree(name, kind, make_inputs):
    model, inputs = getattr(transformers, kind).from_pretrained(name), make_inputs(name)
    expected = model(**inputs)[0]
    model.to("ort")
    with torch_ort.strict(), torch_ort.capture(whole=False) as graphs:
        for _ in range(5):
            actual = model(**{key: x.to("ort") for key, x in inputs.items()})[0].cpu()
            torch.testing.assert_close(actual, expected, rtol=0, atol=1e-3)
    assert all(len(graph.ops) > 1 for graph in graphs if graph.flush == graphs[-1].flush)
