"""Carries Lightning's position in an epoch, and its global batch, from one world size to another.

A position is a number of samples in the epoch's order. PyTorch's samplers make that order from one seed and deal it
out to the ranks in turn, so what all ranks have used is its beginning, whatever their number.
"""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Iterator
from typing import Any, Callable

import torch
from torch.utils.data import (
    BatchSampler,
    DataLoader,
    DistributedSampler,
    IterableDataset,
    RandomSampler,
    SequentialSampler,
)

SEED = "_elastic_seed"


def shuffle_and_keep_seed(plain: Callable[..., Any], sampler: Any) -> Iterator[int]:
    """Stand in for RandomSampler.__iter__, with the same draw and so the same order."""
    if sampler.generator is not None or sampler.replacement or len(sampler) != len(sampler.data_source):
        yield from plain(sampler)
        return
    seed = vars(sampler)[SEED] = int(torch.empty((), dtype=torch.int64).random_().item())
    yield from order_of(len(sampler), seed)


def order_of(size: int, seed: int | None) -> list[int]:
    if seed is None:
        return list(range(size))
    return torch.randperm(size, generator=torch.Generator().manual_seed(seed)).tolist()


class Epoch:
    """One pass over the training data, from where this process entered it."""

    def __init__(self, trainer: Any) -> None:
        self.trainer, self.loaders = trainer, trainer.fit_loop._combined_loader
        self.batch_samples = batch_size(trainer) * trainer.world_size
        self.first_batch = trainer.fit_loop.epoch_loop.batch_progress.current.processed
        self.first_sample = 0
        self.inherited_order: Any = None
        self.stateful = any(hasattr(each, "load_state_dict") for each in self.loaders.flattened)
        # These are None unless there is one loader, and it goes by indices.
        self.loader: Any = None
        self.sampler: Any = None
        loader, *others = self.loaders.flattened
        if not others and not self.stateful and type(loader).__iter__ is DataLoader.__iter__:
            if loader.batch_sampler is not None and not isinstance(loader.dataset, IterableDataset):
                self.loader = loader
                self.sampler = loader.batch_sampler.sampler if type(loader.batch_sampler) is BatchSampler else None

    def position(self, batches: int) -> dict[str, Any]:
        return {
            "samples": self.first_sample + (batches - self.first_batch) * self.batch_samples,
            "order": self.inherited_order or self.order(),
            "loaders": self.loaders._state_dicts() if self.stateful else None,
        }

    def order(self) -> tuple[int, int | None] | None:
        """Return the arguments of order_of, if it gives this epoch's order."""
        sampler, size = self.sampler, self.trainer.world_size
        if type(sampler) is DistributedSampler and sampler.num_replicas == size:
            return len(sampler.dataset), sampler.seed + sampler.epoch if sampler.shuffle else None
        if type(sampler) is SequentialSampler and size == 1:
            return len(sampler), None
        if type(sampler) is RandomSampler and size == 1 and not sampler.replacement:
            return (len(sampler), vars(sampler)[SEED]) if SEED in vars(sampler) else None
        return None

    def seek(self, at: dict[str, Any], fetcher: Any) -> str:
        """Start the fetcher at a position, unless the loaders' own states have. Return what is in doubt."""
        batches = self.trainer.num_training_batches
        self.first_sample, skipped = at["samples"], min(at["samples"] // self.batch_samples, batches)
        doubt = ""
        if at["last"]:
            self.first_batch = at["batch"] if math.isinf(batches) else batches
            return doubt
        if at["order"] and self.can_deal(at["order"][0]):
            self.inherited_order = at["order"]
            rest = self.deal(order_of(*at["order"]), at["samples"])
            skipped = min(len(self.loader) - len(rest), batches)
            self.start_with(rest, fetcher)
        elif at["loaders"]:
            if at["world"] != self.trainer.world_size:
                doubt = "the loader was given the state that one rank had at another world size"
        else:
            doubt = f"the order of its data is unknown, so each rank passes over {skipped} batches"
            if self.loader is not None:
                self.start_with(itertools.islice(self.loader.batch_sampler, skipped, None), fetcher)
            else:
                for _ in itertools.islice(iter(fetcher), skipped):
                    pass
        self.first_batch = fetcher.fetched = skipped
        return doubt

    def can_deal(self, size: int) -> bool:
        if type(self.sampler) is DistributedSampler:
            return self.sampler.num_replicas == self.trainer.world_size and len(self.sampler.dataset) == size
        alone = type(self.sampler) in (RandomSampler, SequentialSampler) and self.trainer.world_size == 1
        return alone and len(self.sampler) == size

    def deal(self, order: list[int], used: int) -> list[list[int]]:
        """Return this rank's batches of what is left, made even as DistributedSampler does."""
        ranks, rest = self.trainer.world_size, order[used:]
        if getattr(self.sampler, "drop_last", False):
            del rest[len(rest) - len(rest) % ranks :]
        rest += itertools.islice(itertools.cycle(order), -len(rest) % ranks)
        batching = self.loader.batch_sampler
        return list(
            BatchSampler(rest[getattr(self.sampler, "rank", 0) :: ranks], batching.batch_size, batching.drop_last)
        )

    def start_with(self, batches: Any, fetcher: Any) -> None:
        """Have the loader read these batches of indices, in this epoch alone."""
        settings, batches = vars(self.loader), list(batches)
        self.loaders.reset()
        with contextlib.ExitStack() as stack:
            # Persistent workers would go on with these batches in later epochs.
            stack.callback(settings.update, batch_sampler=settings["batch_sampler"], _iterator=None)
            settings["batch_sampler"] = batches
            iter(fetcher)
        fetcher.length, fetcher.done = self.trainer.num_training_batches, False


def batch_size(trainer: Any) -> int:
    """A batch of unknown size counts as one sample."""
    loader = trainer.fit_loop._combined_loader.flattened[0]
    sizes = (getattr(each, "batch_size", None) for each in (getattr(loader, "batch_sampler", None), loader))
    return next((size for size in sizes if isinstance(size, int)), 1)


class GlobalBatch:
    """The samples in an optimizer's step, over all ranks. The aim is what the script chose at the run's first size."""

    def __init__(self, trainer: Any, before: dict[str, Any] | None, adjustable: bool) -> None:
        self.trainer, self.before = trainer, before
        world, self.unit = trainer.world_size, batch_size(trainer) * trainer.world_size
        self.aim = (world, self.unit * trainer.accumulate_grad_batches)
        # At the first size, a difference is an edit to the script.
        if before and before["aim"][0] != world:
            self.aim = before["aim"]
            if adjustable:
                trainer.accumulate_grad_batches = max(1, int(self.aim[1] / self.unit + 0.5))

    def size(self) -> int:
        return self.unit * self.trainer.accumulate_grad_batches

    def change(self) -> str:
        """Word what differs from the generation before, for the user."""
        if not self.before or self.size() == self.before["global_batch"]:
            return ""
        world, accumulation = self.trainer.world_size, self.trainer.accumulate_grad_batches
        return (
            f"Lightning's global batch changes from {self.before['global_batch']} to {self.size()} "
            f"(world size {world}, batch size {self.unit // world}, accumulate_grad_batches {accumulation}); "
            "the learning rate is not scaled"
        )
