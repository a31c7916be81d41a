"""Chat with a language model in the terminal. Ctrl-C stops a reply, and Ctrl-D ends the chat."""

import argparse
import contextlib
import sys
import time
from collections.abc import Iterator
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, TextStreamer

import torch_ort


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add, dtypes = parser.add_argument, ["auto", "float32", "bfloat16", "float16"]
    add("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="name on the hub, or folder")
    add("--dtype", type=str.lower, choices=dtypes, default="auto", help="auto is the checkpoint's own")
    add("--quantize", type=str.lower, choices=["int8", "int4"], help="the weights, with torchao")
    add("--compile", action="store_true", help="faster tokens, after a wait for the first two replies")
    add("--temperature", type=float, default=0.3, metavar="T", help="0 is greedy (%(default)s)")
    add("--max-tokens", type=int, default=256, metavar="N", help="in a reply (%(default)s)")
    args = parser.parse_args()
    if args.max_tokens < 1 or not (args.temperature == 0 or args.temperature >= 0.001):
        parser.error("--max-tokens must be positive, and --temperature 0 or at least 0.001")
    return args


def load_model(args: argparse.Namespace) -> Any:
    # Quantized weights are fastest, and no larger, beside float32 activations.
    dtype = "float32" if args.quantize and args.dtype == "auto" else args.dtype
    model = AutoModelForCausalLM.from_pretrained(args.model, dtype=dtype)
    if args.quantize:
        from torchao.quantization import Int8WeightOnlyConfig, IntxWeightOnlyConfig, PerGroup, quantize_

        four_bits = IntxWeightOnlyConfig(torch.int4, PerGroup(32))
        quantize_(model, four_bits if args.quantize == "int4" else Int8WeightOnlyConfig())
    model.to(torch_ort.device())
    if args.compile:
        model.generation_config.cache_implementation = "static"
        model.forward = torch.compile(model.forward, backend="ort")
    return model


def questions() -> Iterator[str]:
    with contextlib.suppress(EOFError, KeyboardInterrupt):
        while True:
            if line := input("> ").strip():
                yield line.encode(errors="replace").decode()
    print()


def reply(model: Any, tokenizer: Any, messages: list[dict[str, str]], args: argparse.Namespace) -> str:
    prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
    length = prompt["input_ids"].shape[1]
    sampling = {"temperature": args.temperature, "top_p": 0.9} if args.temperature else {}
    start = time.perf_counter()
    tokens = model.generate(
        **prompt.to(model.device),
        streamer=TextStreamer(tokenizer, skip_prompt=True, skip_special_tokens=True),
        max_new_tokens=args.max_tokens,
        do_sample=bool(sampling),
        **sampling,
    )[0, length:].tolist()
    print(f"[{len(tokens)} tokens, {len(tokens) / (time.perf_counter() - start):.1f} a second]")
    return tokenizer.decode(tokens, skip_special_tokens=True)


def main() -> None:
    args = parse_args()
    try:
        tokenizer = AutoTokenizer.from_pretrained(args.model)
        if not tokenizer.chat_template:
            raise ValueError(f"{args.model} has no chat template. Choose a model that is tuned to chat.")
        model = load_model(args)
    except (ImportError, OSError, ValueError) as error:
        sys.exit(f"error: {error}")

    messages: list[dict[str, str]] = []
    for question in questions():
        asked = [*messages, {"role": "user", "content": question}]
        try:
            messages = [*asked, {"role": "assistant", "content": reply(model, tokenizer, asked, args)}]
        except KeyboardInterrupt:
            print("\n[stopped]")


if __name__ == "__main__":
    main()
