"""Follows one call of Trainer.train, by wrapping methods of that Trainer and of its callback handler.

A step is marked after the callbacks' on_step_end, and before its duties: the log, the evaluation and the
checkpoint. Those are long and full of collectives, and a step can be rescued only once it is marked. So the
state says which duties are due, and whoever resumes from it does them first.
"""

from __future__ import annotations

import contextlib
import copy
import functools
import json
import math
import os
import pickle
import signal
import tempfile
import time
import uuid
from pathlib import Path
from typing import Any, Callable

from ..state.errors import StateError
from ..state.session import Session
from . import huggingface_checkpoints as checkpoints
from .huggingface_course import Course
from .huggingface_progress import Progress, thaw

DUTIES = ("should_log", "should_evaluate", "should_save")
CANNOT_BE_KEPT = (StateError, TypeError, AttributeError, pickle.PicklingError)


class Loop:
    def __init__(self, trainer: Any, given: dict[str, Any]) -> None:
        self.trainer, self.args, self.given = trainer, trainer.args, given
        self.session = Session()
        self.undo = contextlib.ExitStack()
        self.progress = Progress(trainer, self.record)
        # The record of the state or checkpoint that training resumes from, if it has one.
        self.before: Any = None
        # The RNG's state as the epoch began, from which some samplers shuffle.
        self.shuffle = ""
        self.epoch_ended = self.stopped_by_evaluation = False
        # resuming lasts until the first epoch begins. idle says that nothing is left to train.
        self.resuming, self.idle = True, False
        self.seed: int | None = None
        # These are for the next log. The Trainer holds the loss, and carried_loss is yet to be added to it.
        self.loss: Any = 0.0
        self.carried_loss = 0.0
        self.grad_norm = self.learning_rate = None

    def note(self, text: str) -> None:
        if self.args.process_index == 0:
            self.session.note(text)

    def run(self, train: Callable[..., Any]) -> Any:
        with self.undo:
            self.restore_later(self.args, "gradient_accumulation_steps", "eval_on_start")
            resume = self.choose()
            self.course = Course(self.trainer, self.before, self.first_step, self.note)
            if self.before and self.first_step:
                self.args.eval_on_start = False
            self.wrap_all()
            try:
                result = train(self.trainer, **{**self.given, "resume_from_checkpoint": resume})
            except BaseException:
                self.session.abandon()
                raise
            self.finish()
            return result

    def choose(self) -> Any:
        """Settle what to resume from, and return what to tell the Trainer."""
        from accelerate.utils import broadcast_object_list

        saved, asked = self.session.saved, self.given.get("resume_from_checkpoint")
        if saved and "trainer" not in saved.names():
            self.note(f"The state of step {saved.step} is not a Trainer's, and is passed over")
            saved = self.session.saved = None
        self.kept = thaw(saved.value("trainer")) if saved else {}
        chooser = checkpoints.Chooser(self.session, self.args.output_dir, asked, self.kept.get("record"))
        self.checkpoint = chooser.choose()
        for text in dict.fromkeys(chooser.notes):
            self.note(text)
        self.before, self.first_step, self.epochs_done = self.kept.get("record"), saved.step if saved else 0, 0.0
        resume = asked if chooser.leave_to_trainer else None
        if self.checkpoint:
            self.kept, self.before, self.first_step = {}, self.checkpoint.record, self.checkpoint.step
            resume = str(self.checkpoint.path)
            self.epochs_done = json.loads((self.checkpoint.path / checkpoints.TRAINER_STATE).read_bytes())["epoch"] or 0
        elif saved:
            resume = self.stand_in()
        # Ranks that were rescued at different places in a step may differ on what is due.
        self.before, lineage = broadcast_object_list([self.before, uuid.uuid4().hex])
        self.lineage = self.before["lineage"] if self.before else lineage
        return resume

    def stand_in(self) -> str:
        """The Trainer skips data only when it is given a checkpoint. It finds nothing to load in this one."""
        self.stand_in_dir = tempfile.TemporaryDirectory(prefix="elastic-")
        self.undo.callback(self.stand_in_dir.cleanup)
        state = {key: self.kept["state"][key] for key in ("logging_steps", "eval_steps", "save_steps")}
        state["train_batch_size"] = self.trainer._train_batch_size
        Path(self.stand_in_dir.name, checkpoints.TRAINER_STATE).write_text(json.dumps(state))
        self.wrap(self.trainer, "_load_from_checkpoint", lambda *_, **__: None)
        self.wrap(self.trainer, "_load_optimizer_and_scheduler", lambda *_, **__: None)
        return self.stand_in_dir.name

    def restore_later(self, owner: Any, *names: str) -> None:
        for name in names:
            if name in vars(owner):
                self.undo.callback(setattr, owner, name, getattr(owner, name))
            else:
                self.undo.callback(vars(owner).pop, name, None)

    def wrap(self, owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
        """Wrap the instance's method, so that a subclass's override is wrapped too."""
        self.restore_later(owner, name)
        setattr(owner, name, functools.partial(wrapper, getattr(owner, name)))

    def wrap_all(self) -> None:
        for name in ("set_initial_training_values", "create_scheduler", "get_batch_samples"):
            self.wrap(self.trainer, name, getattr(self, name))
        for name in ("load_callback_state", "maybe_log_save_evaluate", "save_checkpoint"):
            self.wrap(self.trainer, "_" + name, getattr(self, name))
        for name in ("train_begin", "epoch_begin", "step_begin", "evaluate", "epoch_end"):
            self.wrap(self.trainer.callback_handler, "on_" + name, getattr(self, "on_" + name))
        if hasattr(self.trainer, "_run_epoch"):
            self.wrap(self.trainer, "_run_epoch", self.run_epoch)

    def record(self) -> dict[str, Any]:
        trainer, control = self.trainer, self.trainer.control
        # A callback that stops on SIGTERM expects the next generation to go on.
        meant = self.stopped_by_evaluation or not callable(signal.getsignal(signal.SIGTERM))
        return {
            **self.course.record(trainer.state.global_step),
            "run": self.session.keeper.run,
            "lineage": self.lineage,
            "shuffle": self.shuffle,
            "due": [duty for duty in DUTIES if getattr(control, duty)],
            "epoch_ended": self.epoch_ended,
            "stopped": control.should_training_stop and meant and trainer.state.global_step < self.course.max_steps,
            "logged_at": trainer._globalstep_last_logged,
            "loss": float(self.loss) + self.carried_loss,
            "grad_norm": None if self.grad_norm is None else float(self.grad_norm),
            "learning_rate": self.learning_rate,
        }

    def set_initial_training_values(self, plain: Any, args: Any, dataloader: Any, *more: Any, **named: Any) -> Any:
        epochs, *others = self.course.plan(plain(args, dataloader, *more, **named), dataloader, self.epochs_done)
        stopped = self.before and self.before["stopped"] and self.before["run"] == self.session.keeper.run
        self.idle = bool(stopped) or self.first_step >= self.course.max_steps > 0
        return (0 if self.idle else epochs, *others)

    def create_scheduler(self, plain: Any, num_training_steps: int, *more: Any, **named: Any) -> Any:
        return plain(self.course.schedule_steps, *more, **named)

    def load_callback_state(self, plain: Any) -> None:
        """The Trainer calls this between reading a checkpoint's step and working out how much data to skip."""
        trainer = self.trainer
        if self.kept:
            callbacks = [each for same in self.progress.stateful_callbacks().values() for each in same]
            fresh = type(trainer.state)(stateful_callbacks=[*callbacks, trainer.control])
            trainer.state.stateful_callbacks = fresh.stateful_callbacks
        else:
            plain()
        trainer.state.global_step = self.course.step_to_skip_to()

    def on_train_begin(self, plain: Any, args: Any, state: Any, control: Any, **named: Any) -> Any:
        trainer = self.trainer
        optimizer = trainer.optimizer
        while type(optimizer).__name__ == "AcceleratedOptimizer":
            optimizer = optimizer.optimizer
        objects = {"model": trainer.model, "optimizer": optimizer, "scheduler": trainer.lr_scheduler}
        self.load(objects)
        self.course.fit_schedule(trainer.lr_scheduler)
        callbacks = self.kept.get("callbacks", state.stateful_callbacks if self.before else {})
        # Some callbacks read their state as training begins, and some reset it.
        self.progress.load_callbacks(copy.deepcopy(callbacks))
        trainer.control = plain(args, state, control, **named)
        self.progress.load_callbacks(callbacks)
        if self.before:
            self.take_up_duties()
        try:
            own = str(self.checkpoint.path) if self.checkpoint else ""
            self.session.begin(self.first_step, {**objects, "trainer": self.progress}, own)
        except CANNOT_BE_KEPT as error:
            self.give_up(error)
        if self.before and self.first_step:
            self.catch_up()
        if self.idle:
            self.finish()
        return trainer.control

    def load(self, objects: dict[str, Any]) -> None:
        trainer, state = self.trainer, self.trainer.state
        if self.kept and self.session.saved:
            for name, value in objects.items():
                self.session.saved.load(name, value)
            self.progress.load_state_dict(self.kept)
            self.stand_in_dir.cleanup()
            if state.best_model_checkpoint and not os.path.isdir(state.best_model_checkpoint):
                self.note(f"The best checkpoint, {state.best_model_checkpoint}, is gone and will not be loaded")
                state.best_model_checkpoint = None
        state.global_step = trainer._initial_global_step = trainer._globalstep_last_logged = self.first_step
        state.num_train_epochs = self.course.epochs
        trainer._initial_num_input_tokens_seen = state.num_input_tokens_seen

    def take_up_duties(self) -> None:
        before = self.before
        self.shuffle, self.epoch_ended = before["shuffle"], before["epoch_ended"]
        # A checkpoint is the last of a step's duties.
        for duty in DUTIES:
            setattr(self.trainer.control, duty, bool(self.kept) and duty in before["due"])
        self.trainer.control.should_training_stop = self.stopped_by_evaluation = self.idle
        self.trainer._globalstep_last_logged, self.carried_loss = before["logged_at"], before["loss"]
        self.grad_norm, self.learning_rate = before["grad_norm"], before["learning_rate"]

    def catch_up(self) -> None:
        """Do what the Trainer does between the mark and the next step."""
        trainer = self.trainer
        self.do_duties()
        self.idle = self.idle or trainer.control.should_training_stop
        if (self.idle or self.first_step >= self.course.last_step) and not self.epoch_ended:
            self.epoch_ended = True
            handler = trainer.callback_handler
            trainer.control = type(handler).on_epoch_end(handler, self.args, trainer.state, trainer.control)
            self.do_duties()
            self.idle = self.idle or trainer.control.should_training_stop

    def do_duties(self) -> None:
        import torch

        trainer = self.trainer
        loss = torch.tensor(self.carried_loss, device=self.args.device)
        type(trainer)._maybe_log_save_evaluate(
            *(trainer, loss, self.grad_norm, trainer.model_wrapped, None, self.course.epoch),
            *(self.given.get("ignore_keys_for_eval"), time.time()),
            learning_rate=self.learning_rate,
        )
        # The loss that train() returns is that of its own steps.
        self.carried_loss, trainer._total_loss_scalar = float(loss), 0.0

    def on_epoch_begin(self, plain: Any, args: Any, state: Any, control: Any, **named: Any) -> Any:
        import torch

        if self.idle:
            return control
        first, self.resuming = self.resuming, False
        if not first or state.global_step >= self.course.last_step:
            self.course.begin_next_epoch(state.global_step)
        self.epoch_ended = False
        control = plain(args, state, control, **named)
        if first and self.kept and self.first_step:
            self.seed = (torch.initial_seed() + self.first_step) % (1 << 32)
        if self.course.samples and self.shuffle:
            torch.set_rng_state(torch.tensor(list(bytes.fromhex(self.shuffle)), dtype=torch.uint8))
        self.shuffle = bytes(torch.get_rng_state().tolist()).hex()
        return control

    def run_epoch(self, plain: Any, *more: Any, **named: Any) -> Any:
        """Releases that have this method measure the loader only once, and would miss a shortened epoch's end."""
        if self.course.shortened and not more:
            batches = named["steps_in_epoch"] = len(named["train_dataloader"])
            named["num_update_steps_per_epoch"] = math.ceil(batches / self.args.gradient_accumulation_steps)
        return plain(*more, **named)

    def get_batch_samples(self, plain: Any, *more: Any, **named: Any) -> Any:
        """An evaluation that was caught up on may stop the training, and the Trainer looks only after a step."""
        return ([], None) if self.idle else plain(*more, **named)

    def on_step_begin(self, plain: Any, *more: Any, **named: Any) -> Any:
        if self.seed is not None:
            from transformers import set_seed

            # Otherwise each generation would repeat the first one's dropout.
            set_seed(self.seed)
            self.seed = None
        return plain(*more, **named)

    def on_evaluate(self, plain: Any, args: Any, state: Any, control: Any, *more: Any, **named: Any) -> Any:
        stopping = control.should_training_stop
        control = plain(args, state, control, *more, **named)
        self.stopped_by_evaluation |= control.should_training_stop and not stopping
        return control

    def on_epoch_end(self, plain: Any, args: Any, state: Any, control: Any, **named: Any) -> Any:
        if self.idle:
            return control
        self.epoch_ended = True
        if not control.should_training_stop:
            self.course.end_epoch(state.global_step)
        return plain(args, state, control, **named)

    def maybe_log_save_evaluate(self, plain: Any, tr_loss: Any, grad_norm: Any, *more: Any, **named: Any) -> None:
        trainer = self.trainer
        if self.idle:
            return
        if self.carried_loss:
            tr_loss += self.carried_loss
            trainer._total_loss_scalar -= self.carried_loss
            self.carried_loss = 0.0
        self.loss, self.grad_norm, self.learning_rate = tr_loss, grad_norm, named.get("learning_rate")
        if self.session.in_loop and not self.epoch_ended:
            try:
                self.session.mark(trainer.state.global_step)
            except CANNOT_BE_KEPT as error:
                self.give_up(error)
        plain(tr_loss, grad_norm, *more, **named)
        if self.epoch_ended and (trainer.control.should_training_stop or self.course.epoch + 1 >= self.course.epochs):
            # Next, load_best_model_at_end may change the weights.
            self.finish()

    def save_checkpoint(self, plain: Any, *more: Any, **named: Any) -> Any:
        if self.args.should_save:
            folder = Path(self.trainer._get_output_dir(trial=None), f"checkpoint-{self.trainer.state.global_step}")
            checkpoints.begin_writing(folder, self.record())
        return plain(*more, **named)

    def give_up(self, error: Exception) -> None:
        self.note(f"The Trainer keeps no state, and trains as it would without: {error}")
        if self.session.in_loop:
            self.session.leave(failing=False)

    def finish(self) -> None:
        if self.session.in_loop:
            self.session.finish()
