"""Fine-tune a pretrained language model with LoRA, on the Zen of Python or on a text file.

This is ordinary transformers and peft code. All that it has of torch_ort is the import and the device.
"""

import argparse
import subprocess
import sys
from pathlib import Path

import torch
from peft import LoraConfig, PeftModel, get_peft_model
from transformers import (
    AutoModelForCausalLM,
    AutoTokenizer,
    DataCollatorForLanguageModeling,
    Trainer,
    TrainingArguments,
    pipeline,
    set_seed,
)

import torch_ort  # noqa: F401


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--model", default="distilbert/distilgpt2", help="name on the hub, or folder (%(default)s)")
    add("--text", type=Path, metavar="FILE", help="one example a line (the Zen of Python)")
    add("--prompt", default="Beautiful is", help="to continue, before and after (%(default)s)")
    add("--steps", type=int, default=40, metavar="N", help="optimizer steps (%(default)s)")
    add("--output", default="build/lora", metavar="DIR", help="for the adapter and checkpoints (%(default)s)")
    add("--resume", metavar="DIR", help="a checkpoint to go on from, such as build/lora/checkpoint-20")
    add("--device", default="ort", help="to train on (%(default)s)")
    add("--no-dropout", action="store_true", help="to compare devices, whose random numbers differ")
    return parser.parse_args()


def read_lines(path: Path | None) -> list[str]:
    text = path.read_text() if path else subprocess.check_output([sys.executable, "-m", "this"], text=True)
    return [line for line in text.splitlines() if line.strip()]


def main() -> Trainer:
    args = parse_arguments()
    try:
        lines = read_lines(args.text)
        tokenizer = AutoTokenizer.from_pretrained(args.model)
        base = AutoModelForCausalLM.from_pretrained(args.model)
    except (OSError, ValueError) as error:
        sys.exit(f"error: {error}")
    if not lines:
        sys.exit(f"error: {args.text} holds no text.")
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token

    def continuation(model: torch.nn.Module) -> str:
        generate = pipeline("text-generation", model=model, tokenizer=tokenizer)
        return repr(generate(args.prompt, max_new_tokens=5, do_sample=False)[0]["generated_text"])

    print(f"before: {continuation(base.to(args.device))}")

    set_seed(0)
    config = LoraConfig(task_type="CAUSAL_LM", r=8, lora_alpha=32, target_modules="all-linear")
    model = get_peft_model(base, config)
    model.print_trainable_parameters()
    for module in model.modules():
        if args.no_dropout and isinstance(module, torch.nn.Dropout):
            module.p = 0.0

    examples = [tokenizer(line, truncation=True, max_length=128) for line in lines]
    trainer = Trainer(
        model=model,
        args=TrainingArguments(
            output_dir=args.output,
            max_steps=args.steps,
            per_device_train_batch_size=4,
            learning_rate=2e-3,
            logging_steps=0.25,
            save_steps=0.5,
        ),
        data_collator=DataCollatorForLanguageModeling(tokenizer, mlm=False),
        train_dataset=examples,
        eval_dataset=examples,
    )
    trainer.train(resume_from_checkpoint=args.resume)
    print(f"loss on the text: {trainer.evaluate()['eval_loss']:.4f}")
    trainer.save_model()

    base = AutoModelForCausalLM.from_pretrained(args.model).to(args.device)
    print(f"after: {continuation(PeftModel.from_pretrained(base, args.output))}")
    print(f"The adapter is in {args.output}.")
    return trainer


if __name__ == "__main__":
    main()
