"""Runs example/huggingface and logs each optimizer step, with how the time before the first was spent."""

import time

began = time.time_ns()

import importlib
import os
import sys
from typing import Any

sys.path.insert(0, os.path.join(os.path.dirname(__file__), "..", "..", "example", "huggingface"))

import torch
import train
from checkpoints import newest_whole
from transformers import TrainerCallback


class ImportClock:
    """Adds up the time in the imports that libraries make later, as transformers does for each model."""

    def __init__(self, so_far: int) -> None:
        self.total, self.depth = so_far, 0
        bootstrap = vars(importlib)["_bootstrap"]
        self.load, bootstrap._find_and_load = bootstrap._find_and_load, self.timed_load

    def timed_load(self, *args: Any) -> Any:
        self.depth, start = self.depth + 1, time.time_ns()
        try:
            return self.load(*args)
        finally:
            self.depth -= 1
            self.total += 0 if self.depth else time.time_ns() - start


class StepLog(TrainerCallback):
    def __init__(self) -> None:
        self.log, self.world = os.open(os.environ["STEP_LOG"], os.O_WRONLY | os.O_APPEND), 0

    def on_step_end(self, args: Any, state: Any, *_: Any, **__: Any) -> None:
        now = time.time_ns()
        if not self.world:
            # The sum of the pids names the world.
            pids = torch.tensor([os.getpid()])
            torch.distributed.all_reduce(pids)
            self.world = int(pids.item())
        worker = f"{self.world} {args.world_size} {args.process_index} {os.getpid()}"
        os.write(self.log, f"{worker} {now} {state.global_step} {began} {imports.total}\n".encode())


imports = ImportClock(time.time_ns() - began)
trainer = train.make_trainer(train.parse_arguments())
trainer.add_callback(StepLog())
trainer.train(resume_from_checkpoint=newest_whole(trainer.args.output_dir))
