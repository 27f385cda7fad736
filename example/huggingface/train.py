"""Fine-tunes distilgpt2 with the stock Trainer. Nothing here knows of its launcher."""

import argparse
import os

os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")

import torch
from data import SumsDataset
from model import load_model
from transformers import AutoTokenizer, Trainer, TrainingArguments


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a name on the Hub, or a directory")
    parser.add_argument("--layers", type=int, default=1, help="how many of the model's layers to keep")
    parser.add_argument("--checkpoints", required=True, help="a directory that all members share")
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--save-every", type=int, default=10)
    return parser.parse_args()


def make_trainer(options: argparse.Namespace) -> Trainer:
    on_cpu = not torch.cuda.is_available()
    arguments = TrainingArguments(
        output_dir=options.checkpoints,
        max_steps=options.steps,
        per_device_train_batch_size=2,
        learning_rate=3e-4,
        logging_steps=5,
        save_steps=options.save_every,
        save_total_limit=2,
        use_cpu=on_cpu,
        ddp_backend="gloo" if on_cpu else "nccl",
        ddp_find_unused_parameters=False,
        disable_tqdm=True,
    )
    dataset = SumsDataset(AutoTokenizer.from_pretrained(options.model))
    return Trainer(model=load_model(options.model, options.layers), args=arguments, train_dataset=dataset)


if __name__ == "__main__":
    make_trainer(parse_arguments()).train()
