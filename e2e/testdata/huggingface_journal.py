"""Runs example/huggingface, and writes down what each rank trains on in each step, and at which rate."""

import os
from pathlib import Path

import torch
import train
from transformers import TrainerCallback


class Journal(TrainerCallback):
    def __init__(self, trainer):
        data = trainer.train_dataset
        order = torch.randperm(len(data), generator=torch.Generator().manual_seed(trainer.args.seed))
        # A sample is known by its place in the first epoch.
        self.places = {tuple(data[i]["input_ids"].tolist()): place for place, i in enumerate(order[:2000].tolist())}
        self.seen = []
        trainer.model.register_forward_pre_hook(self.see, with_kwargs=True)

    def see(self, model, args, inputs):
        self.seen += [self.places.get(tuple(tokens), -1) for tokens in inputs["input_ids"].tolist()]

    def on_pre_optimizer_step(self, args, state, control, optimizer, **_):
        self.rate = optimizer.param_groups[0]["lr"]

    def on_step_end(self, args, state, control, optimizer, **_):
        updates = int(next(iter(optimizer.state.values()))["step"])
        places, self.seen = ",".join(map(str, self.seen)), []
        with Path(os.environ["SHARED"], "journal").open("a") as journal:
            journal.write(f"{os.environ['ELASTIC_GENERATION']} {state.global_step} {updates} {self.rate} {places}\n")


trainer = train.make_trainer(train.parse_arguments())
trainer.args.gradient_accumulation_steps = 3
trainer.add_callback(Journal(trainer))
trainer.train()
