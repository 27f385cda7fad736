"""All of a Trainer's state but its model, optimizer and scheduler."""

from __future__ import annotations

import pickle
from typing import Any, Callable

from ..state.packing import PICKLE_PROTOCOL

# These differ between ranks or generations, or are kept in another way.
NOT_KEPT = {
    *("is_local_process_zero", "is_world_process_zero", "max_steps", "num_train_epochs", "train_batch_size"),
    *("log_history", "stateful_callbacks"),
}


class Frozen:
    """Is remembered at each step, at a cost that does not grow with the log. It unpickles as a tuple."""

    def __init__(self, small: dict[str, Any], log: list[Any]) -> None:
        self.small, self.log, self.entries = pickle.dumps(small, PICKLE_PROTOCOL), log, len(log)

    def __deepcopy__(self, _: object) -> Frozen:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return tuple, ([self.small, self.log[: self.entries]],)


def thaw(state: tuple[bytes, list[Any]]) -> dict[str, Any]:
    return {**pickle.loads(state[0]), "log": state[1]}


class Progress:
    def __init__(self, trainer: Any, record: Callable[[], dict[str, Any]]) -> None:
        self.trainer, self.record = trainer, record

    @property
    def last_epoch(self) -> int:
        """As a scheduler's does, this tells the guard that a step is whole although a callback is stuck."""
        return int(self.trainer.state.global_step)

    def stateful_callbacks(self) -> dict[str, list[Any]]:
        from transformers.trainer_callback import ExportableState

        by_name: dict[str, list[Any]] = {}
        for callback in self.trainer.callback_handler.callbacks:
            if isinstance(callback, ExportableState):
                by_name.setdefault(type(callback).__name__, []).append(callback)
        return by_name

    def state_dict(self) -> Frozen:
        trainer, scaler = self.trainer, self.trainer.accelerator.scaler
        state = {key: value for key, value in vars(trainer.state).items() if key not in NOT_KEPT}
        state["total_flos"] += trainer.current_flos * trainer.args.world_size
        callbacks = {name: [each.state() for each in same] for name, same in self.stateful_callbacks().items()}
        small = {"state": state, "callbacks": callbacks, "scaler": scaler and scaler.state_dict()}
        return Frozen({**small, "record": self.record()}, trainer.state.log_history)

    def load_state_dict(self, kept: dict[str, Any]) -> None:
        trainer = self.trainer
        vars(trainer.state).update(kept["state"], log_history=kept["log"])
        if kept["scaler"] and trainer.accelerator.scaler:
            trainer.accelerator.scaler.load_state_dict(kept["scaler"])

    def load_callbacks(self, states: dict[str, Any]) -> None:
        """The Trainer would make new callbacks, to which the script has no reference."""
        for name, callbacks in self.stateful_callbacks().items():
            same = states.get(name, [])
            # In a checkpoint, the list grows at each save.
            for callback, state in zip(callbacks, same[-len(callbacks) :] if isinstance(same, list) else [same]):
                made_with = {key: value for key, value in state.get("args", {}).items() if key in vars(callback)}
                for key, value in {**made_with, **state.get("attributes", {})}.items():
                    setattr(callback, key, value)
