"""All of a Lightning fit's state but its module and optimizers, in the shape of a Lightning checkpoint."""

from __future__ import annotations

from typing import Any

import torch

from .lightning_data import Epoch, GlobalBatch

# The object's name in a state, and the key of the place in a checkpoint.
NAME, PLACE = "lightning", "nomad_elastic"

# What is due after a step. With STOPPED, the fit has ended in mid-epoch, and the epoch's hooks have run.
VALIDATION, BATCH_END, REST_OF_EPOCH, NEXT_EPOCH, STOPPED = "validation", "batch end", "rest", "next epoch", "stopped"


def as_checkpoint(state: dict[str, Any], saved: Any) -> dict[str, Any]:
    """Add the saved module and optimizers to a Progress's state, unless it is a whole checkpoint already."""
    if "state_dict" in state:
        return state
    optimizers = [saved.value(name) for name in saved.names() if name.startswith("optimizer")]
    return {**state, "state_dict": saved.value("model"), "optimizer_states": optimizers}


class Progress:
    """state_dict is called after every step, so it keeps to a few plain values where Lightning has its loops' trees."""

    epoch: Epoch
    global_batch: GlobalBatch

    def __init__(self, package: Any, trainer: Any) -> None:
        self.trainer, self.loop, self.version = trainer, trainer.fit_loop.epoch_loop, package.__version__
        self.automatic = trainer.lightning_module.automatic_optimization
        self.callbacks = [each for each in trainer.callbacks if overrides(each, package.Callback, "state_dict")]
        self.savers = [each for each in trainer.callbacks if isinstance(each, package.callbacks.ModelCheckpoint)]
        hooked = [(trainer.lightning_module, package.LightningModule)]
        hooked += [(each, package.Callback) for each in trainer.callbacks]
        # Such hooks may be slow, write files or call collectives, so they cannot be run after every step.
        self.hooked = [type(each).__name__ for each, base in hooked if overrides(each, base, "on_save_checkpoint")]
        # The counters at the newest step, and what has been done since.
        self.at: dict[str, Any] = {}
        self.due = REST_OF_EPOCH
        self.first_step: int | None = None

    def objects(self) -> dict[str, Any]:
        optimizers = {f"optimizer {i}": each for i, each in enumerate(self.trainer.optimizers)}
        return {"model": self.trainer.lightning_module, **optimizers, NAME: self}

    @property
    def step(self) -> int:
        """With manual optimization, global_step counts each optimizer's steps, so batches are counted instead."""
        return self.loop.global_step if self.automatic else self.loop.batch_progress.total.processed

    @property
    def last_epoch(self) -> int:
        """Passing for a schedule lets a Session rescue a step whose last hooks wait for a lost peer."""
        return self.step

    def catch_up(self) -> None:
        loop, batches = self.loop, self.loop.batch_progress
        if self.first_step is None or self.step == self.at.get("step", self.first_step):
            return
        self.at = {
            "step": self.step,
            "global_step": loop.global_step,
            "epoch": self.trainer.current_epoch,
            "batch": batches.current.ready,
            "last": loop._num_ready_batches_reached(),
            "batches": batches.total.ready,
            "logged": loop._batches_that_stepped,
            "scheduled": loop.scheduler_progress.total.completed,
            "world": self.trainer.world_size,
            "global_batch": self.global_batch.size(),
            "aim": self.global_batch.aim,
            **self.epoch.position(batches.current.ready),
        }
        self.due = VALIDATION if loop._should_check_val_fx(self.trainer.fit_loop._data_fetcher) else BATCH_END

    def place(self) -> dict[str, Any] | None:
        """It holds only plain values, as a checkpoint may be loaded with weights_only."""
        self.catch_up()
        if not self.at:
            return None
        metrics = self.trainer._logger_connector._callback_metrics
        if self.at["last"] and self.due in (VALIDATION, BATCH_END):
            metrics = {**metrics, **self.epoch_metrics()}
        return {
            **self.at,
            "due": self.due,
            "should_stop": bool(self.trainer.should_stop),
            "saved_at": [each._last_global_step_saved for each in self.savers],
            "metrics": {name: float(value) for name, value in metrics.items() if is_number(value)},
        }

    def epoch_metrics(self) -> dict[str, Any]:
        """Return this rank's share of what the epoch's end will monitor. The whole would take a collective."""
        results, found = self.loop._results, {}
        for metric in results.result_metrics:
            if metric.meta.on_epoch and metric.is_tensor and not metric.has_reset:
                value = metric.value / metric.cumulated_batch_size if metric.meta.is_mean_reduction else metric.value
                found.update(dict.fromkeys(results._forked_name(metric, on_step=False), value))
        return found

    def state_dict(self) -> dict[str, Any]:
        trainer = self.trainer
        if self.hooked:
            return trainer._checkpoint_connector.dump_checkpoint(False)
        state = {
            "epoch": trainer.current_epoch,
            "global_step": trainer.global_step,
            "pytorch-lightning_version": self.version,
            "callbacks": {each.state_key: own for each in self.callbacks if (own := each.state_dict())},
            "lr_schedulers": [config.scheduler.state_dict() for config in trainer.lr_scheduler_configs],
            PLACE: self.place(),
        }
        for each in (trainer.precision_plugin, trainer.datamodule):
            if each is not None and (own := each.state_dict()):
                state[type(each).__qualname__] = own
        return state

    def load_state_dict(self, checkpoint: dict[str, Any]) -> None:
        """Set the loops' counters. Lightning restores the rest, and is not told that the loops restart."""
        place, loop = checkpoint[PLACE], self.loop
        self.at, self.due = dict(place), place["due"]
        set_count(self.trainer.fit_loop.epoch_progress, place["epoch"] + (self.due == NEXT_EPOCH))
        set_count(loop.batch_progress, place["batches"])
        set_count(loop.scheduler_progress, place["scheduled"])
        if self.automatic:
            set_count(loop.automatic_optimization.optim_progress.optimizer.step, place["global_step"])
            set_count(loop.automatic_optimization.optim_progress.optimizer.zero_grad, place["global_step"])
        else:
            set_count(loop.manual_optimization.optim_step_progress, place["global_step"])
        loop._batches_that_stepped = place["logged"] + (self.due not in (VALIDATION, BATCH_END))
        self.trainer.should_stop = self.trainer.should_stop or place["should_stop"]
        for each, step in zip(self.savers, place["saved_at"]):
            each._last_global_step_saved = step
        device = self.trainer.strategy.root_device
        metrics = {name: torch.tensor(value, device=device) for name, value in place["metrics"].items()}
        self.trainer._logger_connector._callback_metrics.update(metrics)


def overrides(value: Any, base: Any, method: str) -> bool:
    return getattr(type(value), method) is not getattr(base, method)


def is_number(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.numel() == 1


def set_count(progress: Any, count: int) -> None:
    for tracker in (progress.total, progress.current):
        set_tracker(tracker, count)


def set_tracker(tracker: Any, count: int) -> None:
    vars(tracker).update(dict.fromkeys(vars(tracker), count))
