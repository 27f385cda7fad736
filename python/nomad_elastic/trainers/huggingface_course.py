"""Where a Trainer is in its data and in its schedule, in units that a change of size leaves alone."""

from __future__ import annotations

import itertools
import math
import sys
from collections.abc import Iterator
from operator import length_hint
from typing import Any, Callable


class Course:
    """before is an earlier generation's record, or None. step is the number of steps done.

    The Trainer works out its place from its step, which is right only if no step had another size.
    """

    def __init__(self, trainer: Any, before: Any, step: int, note: Callable[[str], None]) -> None:
        self.trainer, self.args, self.before, self.note = trainer, trainer.args, before, note
        self.first_step = step
        self.asked_batch = [self.args.train_batch_size, self.args.gradient_accumulation_steps]
        self.asked_length = [self.args.max_steps, self.args.num_train_epochs]
        self.same_length = bool(before) and before["asked_length"] == self.asked_length
        # The epoch had used so many samples at that step, and it ends at last_step, if that is known.
        self.epoch, self.samples, self.at_step = 0, 0, step
        self.last_step: float = math.inf
        self.skipped_steps = 0
        self.shortened: Any = None
        self.grouping = None
        self.keep_global_batch()

    def micro_batch(self) -> int:
        ranks = 1 if self.trainer.accelerator.split_batches else self.args.world_size
        return int(self.trainer._train_batch_size * ranks)

    def keep_global_batch(self) -> None:
        self.wanted_batch = self.micro_batch() * self.args.gradient_accumulation_steps
        # Other settings come from an edit, or from a script that looks at the size of the world itself.
        if self.before and self.before["asked_batch"] == self.asked_batch:
            self.wanted_batch = self.before["wanted_batch"]
            self.args.gradient_accumulation_steps = max(math.ceil(self.wanted_batch / self.micro_batch() - 0.5), 1)

    def plan(self, values: tuple[Any, ...], loader: Any, epochs_done: float) -> tuple[Any, ...]:
        """Amend what set_initial_training_values returned. epochs_done is for a checkpoint without a record."""
        epochs, self.steps_per_epoch, examples, samples, other, batches, self.max_steps = values
        accumulation = self.args.gradient_accumulation_steps
        self.batch = self.micro_batch() * accumulation
        sized = self.sized = epochs != sys.maxsize
        self.find_place(len(loader) if sized else 0, epochs_done)
        self.skipped_steps, odd_samples = divmod(self.samples, self.batch)
        self.keep_order(loader)
        if sized and odd_samples and self.shorten(loader, odd_samples):
            odd_samples = 0
        self.samples -= odd_samples
        if sized:
            left = max(math.ceil(len(loader) / accumulation) - self.skipped_steps, 0)
            left = 0 if self.before and self.before["epoch_over"] else left
            self.last_step = self.first_step + left
            if self.args.max_steps <= 0 and self.first_step:
                self.max_steps = self.first_step + self.steps_for_epochs(left)
            beyond = max(self.max_steps - self.first_step - left, 0)
            epochs = self.epoch + 1 + math.ceil(beyond / self.steps_per_epoch)
        else:
            # An epoch of unknown length is given room for all the steps, the skipped ones too.
            self.steps_per_epoch = max(self.max_steps, self.skipped_steps + max(self.max_steps - self.first_step, 1))
            batches = batches and self.steps_per_epoch * accumulation
            if self.before and self.before["epoch_over"]:
                self.end_epoch(self.first_step)
        self.schedule_steps = self.before["schedule_steps"] if self.same_length else self.max_steps
        self.schedule_from = self.before["schedule_at"] if self.same_length else self.first_step
        self.pace = (self.schedule_steps - self.schedule_from) / max(self.max_steps - self.first_step, 1)
        self.epochs = epochs
        self.report(odd_samples)
        return epochs, self.steps_per_epoch, examples, samples, other, batches, self.max_steps

    def find_place(self, batches: int, epochs_done: float) -> None:
        if self.before:
            self.epoch, self.samples = self.before["epoch"], self.before["samples"]
        elif batches and self.first_step:
            self.epoch = int(epochs_done)
            self.samples = round(epochs_done % 1 * batches) * self.micro_batch()
        else:
            self.samples = self.first_step * self.batch
        if self.args.ignore_data_skip:
            self.samples = 0

    def steps_for_epochs(self, left_in_epoch: int) -> int:
        """Return how many more steps num_train_epochs takes."""
        left = self.max_steps - (self.epoch + 1) * self.steps_per_epoch + left_in_epoch
        if self.args.ignore_data_skip and not self.same_length:
            left = self.max_steps - self.first_step
        if self.same_length:
            planned = self.before["max_steps"] - self.first_step
            if planned <= 0 or self.args.ignore_data_skip or not self.before["stretches"]:
                return int(max(planned, 0))
            return int(max(left, 1))
        return int(max(left, 0))

    def keep_order(self, loader: Any) -> None:
        """The groups of group_by_length have the size of an accumulated batch, and decide the order."""
        sampler = getattr(batcher_of(loader), "sampler", None)
        if type(sampler).__name__ == "LengthGroupedSampler" and sampler is not None:
            self.grouping = sampler.batch_size = self.before and self.before["grouping"] or sampler.batch_size

    def shorten(self, loader: Any, count: int) -> bool:
        """Drop the first samples of this epoch, since the Trainer skips only whole steps."""
        from torch.utils.data import BatchSampler, IterableDataset

        batcher = batcher_of(loader)
        if type(batcher) is not BatchSampler or isinstance(loader.dataset, IterableDataset):
            return False
        # A sampler of another length may be of this rank alone.
        if length_hint(batcher.sampler) != len(loader.dataset):
            return False
        if self.args.dataloader_drop_last and len(batcher.sampler) - count < self.micro_batch():
            return False
        self.shortened, batcher.sampler = batcher, Rest(batcher.sampler, min(count, len(batcher.sampler)))
        return True

    def report(self, repeated: int) -> None:
        before, accumulation = self.before, self.args.gradient_accumulation_steps
        if not before:
            return
        how = f"a world of {self.args.world_size} and gradient_accumulation_steps = {accumulation}"
        if self.batch == before["batch"]:
            if accumulation != before["accumulation"]:
                self.note(f"The global batch stays {self.batch}, with {how}")
            return
        text = f"The global batch changes from {before['batch']} to {self.batch}, with {how}"
        if self.batch != self.wanted_batch:
            text += f", as no accumulation gives {self.wanted_batch}"
        if self.same_length and self.max_steps != before["max_steps"]:
            text += f"; the epochs end at step {self.max_steps}, not {before['max_steps']}, and so does the schedule"
        elif self.same_length:
            text += f"; training still ends at step {self.max_steps}"
        self.note(text + (f"; {repeated} samples are seen again" if repeated else ""))

    def fit_schedule(self, scheduler: Any) -> None:
        """Spread what is left of the schedule over the steps that are left."""
        own = self.trainer._created_lr_scheduler
        curves = getattr(scheduler, "lr_lambdas", None) if own else None
        # A schedule that follows a metric has no end to move.
        self.stretches = bool(curves) or type(scheduler).__name__ in ("ReduceLROnPlateau", "GreedyLR")
        if curves and (self.pace != 1 or self.schedule_from != self.first_step):
            scheduler.lr_lambdas = [self.stretched(curve) for curve in curves]

    def stretched(self, curve: Callable[[float], float]) -> Callable[[int], float]:
        return lambda step: curve(max(self.schedule_at(step), 0))

    def schedule_at(self, step: int) -> float:
        return float(self.schedule_from + (step - self.first_step) * self.pace)

    def begin_next_epoch(self, step: int) -> None:
        if self.shortened:
            self.shortened.sampler, self.shortened = self.shortened.sampler.sampler, None
        self.epoch, self.samples, self.at_step = self.epoch + 1, 0, step
        self.last_step = step + self.steps_per_epoch if self.sized else math.inf

    def end_epoch(self, step: int) -> None:
        """A callback may end it early, and a stream's end shows only now."""
        self.last_step = step

    def step_to_skip_to(self) -> int:
        """Return the step from which the Trainer would work out this place."""
        over = self.last_step <= self.first_step
        return int((self.epoch + over) * self.steps_per_epoch + (0 if over else self.skipped_steps))

    def record(self, step: int) -> dict[str, Any]:
        return {
            "asked_batch": self.asked_batch,
            "asked_length": self.asked_length,
            "wanted_batch": self.wanted_batch,
            "batch": self.batch,
            "accumulation": self.args.gradient_accumulation_steps,
            "grouping": self.grouping,
            "epoch": self.epoch,
            "samples": self.samples + (step - self.at_step) * self.batch,
            "epoch_over": step >= self.last_step,
            "max_steps": self.max_steps,
            "schedule_steps": self.schedule_steps,
            "schedule_at": self.schedule_at(step),
            "stretches": self.stretches,
        }


def batcher_of(loader: Any) -> Any:
    """Return what makes the batches, before they are dealt to the ranks."""
    batcher = getattr(loader, "batch_sampler", None)
    return getattr(batcher, "batch_sampler", batcher)


class Rest:
    """A sampler without its first samples."""

    def __init__(self, sampler: Any, dropped: int) -> None:
        self.sampler, self.dropped = sampler, dropped

    def __len__(self) -> int:
        return len(self.sampler) - self.dropped

    def __iter__(self) -> Iterator[Any]:
        return itertools.islice(self.sampler, self.dropped, None)

    def set_epoch(self, epoch: int) -> None:
        if hasattr(self.sampler, "set_epoch"):
            self.sampler.set_epoch(epoch)
