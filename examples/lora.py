"""Fine-tune a pretrained language model with LoRA, on the Zen of Python or on a text file."""

import argparse
import subprocess
import sys
from pathlib import Path

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer, DataCollatorForLanguageModeling, set_seed

import torch_ort
from torch_ort.integrations.transformers import Trainer, TrainingArguments


def read_lines(path: Path | None) -> list[str]:
    text = path.read_text() if path else subprocess.check_output([sys.executable, "-m", "this"], text=True)
    return [line for line in text.splitlines() if line.strip()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--model", default="distilbert/distilgpt2", help="name on the hub, or folder (%(default)s)")
    add("--text", type=Path, metavar="FILE", help="one example a line (the Zen of Python)")
    add("--prompt", default="Beautiful is", help="to continue, before and after (%(default)s)")
    add("--steps", type=int, default=40, metavar="N", help="optimizer steps (%(default)s)")
    add("--output", default="build/lora", metavar="DIR", help="for the adapter (%(default)s)")
    args = parser.parse_args()
    try:
        lines = read_lines(args.text)
        tokenizer = AutoTokenizer.from_pretrained(args.model)
        base = AutoModelForCausalLM.from_pretrained(args.model)
    except (OSError, ValueError) as error:
        sys.exit(f"error: {error}")
    if not lines:
        sys.exit(f"error: {args.text} holds no text.")

    set_seed(0)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    config = LoraConfig(task_type="CAUSAL_LM", r=8, lora_alpha=32, target_modules="all-linear")
    model = get_peft_model(base, config).to(torch_ort.device())
    model.print_trainable_parameters()

    @torch.no_grad()
    def continuation() -> str:
        prompt = tokenizer(args.prompt, return_tensors="pt").to(model.device)
        tokens = model.eval().generate(**prompt, max_new_tokens=5, pad_token_id=tokenizer.pad_token_id)
        return repr(tokenizer.decode(tokens[0]))

    print(f"before: {continuation()}")
    arguments = TrainingArguments(
        args.output,
        max_steps=args.steps,
        per_device_train_batch_size=4,
        learning_rate=2e-3,
        logging_steps=10,
        save_strategy="no",
    )
    collator = DataCollatorForLanguageModeling(tokenizer, mlm=False)
    examples = [tokenizer(line, truncation=True, max_length=128) for line in lines]
    trainer = Trainer(model, arguments, collator, train_dataset=examples)
    trainer.train()
    trainer.save_model()
    print(f"after: {continuation()}")
    print(f"The adapter is in {args.output}. Fallbacks: {dict(torch_ort.stats().fallbacks) or 'none'}")


if __name__ == "__main__":
    main()
