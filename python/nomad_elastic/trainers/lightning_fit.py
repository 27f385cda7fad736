"""Follows one Trainer.fit: resumes it, and marks its steps.

Validation and an epoch's end come after a step, and may be long. The step can be rescued while they run, and the next
generation then runs them. A planned stop waits for them, since their hooks may want what only this process has seen.
"""

from __future__ import annotations

import contextlib
import copy
import functools
from collections.abc import Iterator
from typing import Any, Callable

import torch

from ..state.guard import raised_in_collective
from ..state.session import Session
from . import lightning_checkpoints as checkpoints
from .lightning_data import Epoch, GlobalBatch, shuffle_and_keep_seed
from .lightning_progress import (
    BATCH_END,
    NAME,
    NEXT_EPOCH,
    PLACE,
    REST_OF_EPOCH,
    STOPPED,
    VALIDATION,
    Progress,
    as_checkpoint,
    set_count,
    set_tracker,
)

OFF = "Lightning's training state is not kept: "
Plain = Callable[..., Any]


@contextlib.contextmanager
def replaced(kind: Any, name: str, value: Any) -> Iterator[None]:
    own = vars(kind).get(name)
    setattr(kind, name, value)
    try:
        yield
    finally:
        delattr(kind, name) if own is None else setattr(kind, name, own)


def around(owner: Any, name: str, wrapper: Plain) -> Any:
    """Wrap one object's method or property. The wrapper goes in the class, so the object can still be pickled."""
    found = getattr(type(owner), name)
    plain = getattr(found, "fget", found)

    @functools.wraps(plain)
    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        bound = functools.partial(plain, self)
        return wrapper(bound, *args, **kwargs) if self is owner else bound(*args, **kwargs)

    return replaced(type(owner), name, property(method) if isinstance(found, property) else method)


class Fit:
    """The methods that take plain stand around Lightning's own, until patches is closed."""

    def __init__(self, package: Any, trainer: Any, session: Session, wants_last: bool) -> None:
        self.package, self.trainer, self.session, self.wants_last = package, trainer, session, wants_last
        self.loop, self.connector = trainer.fit_loop.epoch_loop, trainer._checkpoint_connector
        self.own_checkpoint = ""
        # The place that this fit resumes from, and whether its epoch is yet to be entered.
        self.resumed: dict[str, Any] | None = None
        self.reentering = False
        self.marked = 0
        # Set while a step waits for its mark: whether it was whole.
        self.deferred: bool | None = None
        self.patches = contextlib.ExitStack()
        self.patch(self.connector, _restore_modules_and_callbacks=self.restore)

    def patch(self, owner: Any, **wrappers: Plain) -> None:
        for name, wrapper in wrappers.items():
            self.patches.enter_context(around(owner, name, wrapper))

    def restore(self, plain: Plain, asked: Any = None, *args: Any, **kwargs: Any) -> None:
        """By now the ranks have met, and the module has added its callbacks."""
        self.progress = Progress(self.package, self.trainer)
        saved = self.session.saved
        state = saved.value(NAME) if saved else {}
        state_step = state.get("global_step", checkpoints.NO_STEP)
        from_state, path = checkpoints.choose(self.trainer, asked, self.wants_last, state_step, self.session.note)

        def load_state(*_: Any, **__: Any) -> None:
            self.connector._loaded_checkpoint = as_checkpoint(state, saved)

        with around(self.connector, "resume_start", load_state) if from_state else contextlib.nullcontext():
            plain(path, *args, **kwargs)
        self.resumed = self.connector._loaded_checkpoint.get(PLACE)
        if path:
            self.own_checkpoint = str(path)
            if self.resumed:
                # As in Lightning, whoever asks for a checkpoint wants to go on from it.
                self.resumed["should_stop"] = False
        self.follow()
        # A setup hook may have asked for the data already.
        self.settle_batch()

    def follow(self) -> None:
        sampler = torch.utils.data.RandomSampler
        shuffle = functools.partialmethod(functools.partial(shuffle_and_keep_seed, sampler.__iter__))
        self.patches.enter_context(replaced(sampler, "__iter__", shuffle))
        self.patch(self.connector, dump_checkpoint=self.dump_checkpoint)
        self.patch(self.trainer.fit_loop, run=self.run, setup_data=self.set_up_data, on_advance_end=self.end_epoch)
        self.patch(self.loop, on_run_start=self.start_epoch, on_advance_end=self.end_batch)
        if self.resumed:
            self.patch(self.connector, restore_loops=self.restore_loops)
            self.patch(self.trainer, _run_sanity_check=lambda _: None)
            self.patch(self.trainer.fit_loop, done=self.is_done, on_advance_start=self.announce_epoch)
            self.patch(self.trainer.lightning_module, lr_scheduler_step=step_within_schedule)

    def restore_loops(self, _: Plain) -> None:
        self.progress.load_state_dict(self.connector._loaded_checkpoint)
        self.reentering = self.progress.due != NEXT_EPOCH

    def dump_checkpoint(self, plain: Plain, *args: Any, **kwargs: Any) -> Any:
        """The script's own checkpoints get the place too, so that they resume in mid-epoch and at any size."""
        checkpoint = plain(*args, **kwargs)
        if "optimizer_states" in checkpoint and (place := self.progress.place()):
            checkpoint[PLACE] = place
        return checkpoint

    def set_up_data(self, plain: Plain) -> None:
        """configure_optimizers may ask for the number of steps, so the accumulation is settled this early."""
        plain()
        self.settle_batch()

    def settle_batch(self) -> None:
        if self.trainer.fit_loop._combined_loader is not None and not hasattr(self.progress, "global_batch"):
            scheduler = self.package.callbacks.GradientAccumulationScheduler
            scheduled = any(isinstance(each, scheduler) for each in self.trainer.callbacks)
            self.progress.global_batch = GlobalBatch(
                self.trainer, self.resumed, self.progress.automatic and not scheduled
            )

    def is_done(self, plain: Plain) -> bool:
        """Even after the last step, validation and the epoch's end may be due."""
        return False if self.reentering and self.progress.due != STOPPED else plain()

    def run(self, plain: Plain) -> None:
        try:
            plain()
        except BaseException:
            # Before Lightning's handlers, which may wait for a peer that is gone.
            self.session.abandon()
            raise
        if self.reentering:
            # It had stopped in mid-epoch, and Lightning counts that epoch.
            set_count(self.trainer.fit_loop.epoch_progress, self.progress.at["epoch"] + 1)
        self.begin()
        if self.session.in_loop:
            self.session.finish()

    def begin(self) -> None:
        progress = self.progress
        if progress.first_step is not None:
            return
        progress.first_step = self.marked = progress.step
        with self.off_on_error():
            self.session.begin(progress.step, progress.objects(), self.own_checkpoint)
            if progress.hooked:
                self.session.guard.remembering = False
                self.session.note(
                    f"Lightning's state is read only between steps, as {progress.hooked[0]} has on_save_checkpoint: "
                    "a resize loses no step, and a crash goes back to the last snapshot"
                )

    @contextlib.contextmanager
    def off_on_error(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if raised_in_collective(error.__traceback__):
                raise
            self.session.note(f"{OFF}{error}")
            if self.session.in_loop:
                self.session.leave(failing=False)

    def announce_epoch(self, plain: Plain) -> None:
        """A new process needs on_train_epoch_start, but what those hooks did to the state must not be done twice."""
        if not self.reentering:
            return plain()
        trainer = self.trainer
        keepers = [*self.progress.callbacks, *(config.scheduler for config in trainer.lr_scheduler_configs)]
        keepers += [trainer.datamodule] if trainer.datamodule is not None else []
        states = [copy.deepcopy(each.state_dict()) for each in keepers]
        rates = [
            (group, copy.copy(group["lr"]))
            for each in trainer.optimizers
            for group in each.param_groups
            if "lr" in group
        ]
        plain()
        for each, state in zip(keepers, states):
            if state:
                each.load_state_dict(state)
        for group, rate in rates:
            group["lr"] = rate

    def start_epoch(self, plain: Plain, fetcher: Any) -> None:
        progress = self.progress
        progress.epoch = Epoch(self.trainer)
        if self.resumed and progress.first_step is None:
            if change := progress.global_batch.change():
                self.session.note(change)
            if self.resumed["loaders"]:
                # A loader applies its state to the next pass, which must not be that of a new epoch.
                progress.epoch.loaders._load_state_dicts(self.resumed["loaders"])
                iter(fetcher)
        if self.reentering:
            self.reenter_epoch(plain, fetcher)
        else:
            plain(fetcher)
            # Only now, as the hooks that start a fit may change the module.
            self.begin()

    def reenter_epoch(self, plain: Plain, fetcher: Any) -> None:
        progress, loop, epoch = self.progress, self.loop, self.progress.epoch
        self.reentering = False
        # Lightning would start the loader, and its workers, at the beginning.
        loop._restarting = True
        plain(fetcher)
        loop._restarting = False
        if doubt := epoch.seek(progress.at, fetcher):
            self.session.note(f"Lightning resumes in mid-epoch, and samples may be repeated or missed: {doubt}")
        set_tracker(loop.batch_progress.current, epoch.first_batch)
        over = progress.at["last"] or fetcher.done or epoch.first_batch == self.trainer.num_training_batches
        loop.batch_progress.is_last_batch = over
        self.patch(loop, _accumulated_batches_reached=self.has_accumulated)
        self.begin()

        validating = progress.due == VALIDATION
        if over and not progress.at["last"]:
            # What is left is too little for a batch at this size.
            loop.update_lr_schedulers("epoch", update_plateau_schedulers=False)
            validating = loop._should_check_val_epoch()
            loop._batches_that_stepped = progress.at["logged"]
            progress.at["last"], progress.due = True, BATCH_END
        if progress.due in (VALIDATION, BATCH_END):
            progress.due = BATCH_END
            with around(loop, "_should_check_val_fx", lambda *_: validating), self.forgiving("on_validation_epoch_end"):
                loop.on_advance_end(fetcher)
        progress.due = REST_OF_EPOCH

    def has_accumulated(self, _: Plain) -> bool:
        """Count from where the epoch was entered, which need not be a multiple at this size."""
        batches = self.loop.batch_progress.current.ready - self.progress.epoch.first_batch
        return batches % self.trainer.accumulate_grad_batches == 0

    def end_batch(self, plain: Plain, fetcher: Any) -> None:
        progress, step = self.progress, self.progress.step
        if step == self.marked:
            return plain(fetcher)
        self.marked = step
        progress.catch_up()
        if self.session.in_loop:
            with self.off_on_error():
                if progress.due == VALIDATION or self.loop.done:
                    self.deferred = self.session.guard.mark(step)
                else:
                    self.session.mark(step)
        # For a checkpoint that is written as validation ends.
        progress.due = BATCH_END
        plain(fetcher)
        progress.due = REST_OF_EPOCH
        if self.deferred is not None and not self.loop.done:
            self.mark_deferred()

    def end_epoch(self, plain: Plain) -> None:
        progress, loop = self.progress, self.loop
        progress.due = STOPPED if loop.done and not loop._num_ready_batches_reached() else NEXT_EPOCH
        if progress.at:
            progress.at["epoch"] = self.trainer.current_epoch
        idle = self.resumed and loop.batch_progress.total.ready == self.resumed["batches"]
        with self.forgiving("on_train_epoch_end") if idle else contextlib.nullcontext():
            plain()
        if self.deferred is not None:
            self.mark_deferred()

    def forgiving(self, hook: str) -> contextlib.ExitStack:
        """A hook that sums up the training batches fails if this process ran none, and would in every generation."""
        stack = contextlib.ExitStack()
        for each in (*self.trainer.callbacks, self.trainer.lightning_module):
            stack.enter_context(around(each, hook, self.forgive))
        stack.enter_context(around(self.loop, "update_lr_schedulers", self.forgive))
        return stack

    def forgive(self, plain: Plain, *args: Any, **kwargs: Any) -> None:
        try:
            plain(*args, **kwargs)
        except Exception as error:
            if raised_in_collective(error.__traceback__):
                raise
            self.session.note(
                f"A hook that was due after step {self.trainer.global_step} failed and is passed over, as an earlier "
                f"generation ran the batches before it: {type(error).__name__}: {error}"
            )

    def mark_deferred(self) -> None:
        whole, self.deferred = self.deferred, None
        if self.session.in_loop:
            with self.off_on_error():
                if whole:
                    self.session.guard.begin_change()
                self.session.mark(self.marked)


def step_within_schedule(plain: Plain, scheduler: Any, *args: Any, **kwargs: Any) -> None:
    """A smaller global batch makes more steps than were planned, and OneCycleLR would raise an error at its end."""
    if (
        not isinstance(scheduler, torch.optim.lr_scheduler.OneCycleLR)
        or scheduler.last_epoch + 1 < scheduler.total_steps
    ):
        plain(scheduler, *args, **kwargs)
