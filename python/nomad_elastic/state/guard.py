"""Knows, for another thread, when the state is that of one whole step."""

from __future__ import annotations

import functools
import sys
import threading
import time
from typing import Any, Callable

from . import tensors
from .objects import Model, PaddleOptimizer, TorchOptimizer, Tracked


class Guard:
    """The lock is held from the start of an optimizer's step to the end of the loop's.

    So whoever holds it sees the large tensors as they were at the last mark, and keeps them so.
    """

    def __init__(self, objects: list[Tracked], step: int) -> None:
        self.objects = objects
        self.optimizers = [each for each in objects if isinstance(each, (TorchOptimizer, PaddleOptimizer))]
        self.lock = threading.Lock()
        self.changing = False
        # Without this nothing is remembered, and the state is whole only at the end of a step.
        self.remembering = False
        self.step, self.step_seconds = step, 0.0
        self.marked_at = time.monotonic()
        self.versions = 0
        self.updates: list[Any] = []
        self.epochs: list[Any] = []
        self.schedules = self.known_schedules()
        self.undo: list[Callable[[], object]] = []
        self.changed_early: bool | None = None

    def known_schedules(self) -> list[Any] | None:
        """Return None unless optimizers and schedules are all that update the state."""
        trained = {id(parameter) for optimizer in self.optimizers for parameter in optimizer.parameters()}
        schedules = []
        for each in self.objects:
            own = each.schedules()
            if own is None or isinstance(each, Model) and not any(id(tensor) in trained for tensor in each.large):
                return None
            schedules += own
        return schedules

    def watch(self, remembering: bool) -> None:
        self.remembering = remembering and bool(self.optimizers)
        if any(isinstance(each, TorchOptimizer) for each in self.optimizers):
            from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

            # These hear of every optimizer, as one that is not in the state may still change the model.
            self.undo.append(register_optimizer_step_pre_hook(self.before_torch_step).remove)
            self.undo.append(register_optimizer_step_post_hook(lambda done, *_: self.updates.append(done)).remove)
        for each in self.optimizers:
            if isinstance(each, PaddleOptimizer):
                self.wrap(each.value, "step")
                self.wrap(each.value, "minimize")
        self.remember()

    def close(self) -> None:
        while self.undo:
            self.undo.pop()()

    def before_torch_step(self, optimizer: Any, args: Any, kwargs: Any) -> Any:
        closure = args[1] if len(args) > 1 else kwargs.get("closure")
        if closure is None or not type(optimizer).__module__.startswith("torch.optim"):
            return self.begin_change()

        # Lightning does the whole backward pass in here, and PyTorch's optimizers call it before all else.
        def closure_then_change() -> Any:
            loss = closure()
            self.begin_change()
            return loss

        if len(args) > 1:
            return (args[0], closure_then_change, *args[2:]), kwargs
        return args, {**kwargs, "closure": closure_then_change}

    def wrap(self, optimizer: Any, method: str) -> None:
        plain = getattr(optimizer, method)

        @functools.wraps(plain)
        def guarded(*args: Any, **kwargs: Any) -> Any:
            self.begin_change()
            result = plain(*args, **kwargs)
            self.updates.append(optimizer)
            return result

        setattr(optimizer, method, guarded)
        self.undo.append(functools.partial(setattr, optimizer, method, plain))

    def begin_change(self) -> None:
        if not self.changing:
            self.lock.acquire()
            self.changing = True
            if self.changed_early is None:
                self.changed_early = not self.untouched()

    def mark(self, step: int) -> bool:
        """End a step, and say whether the state is whole. It is not while gradients are being accumulated."""
        if self.optimizers and not self.changing:
            return False
        now = time.monotonic()
        self.step, self.step_seconds, self.marked_at = step, now - self.marked_at, now
        if len(self.updates) > len(self.optimizers):
            self.schedules = None
        self.updates.clear()
        self.remember()
        if self.changing:
            self.changing = False
            self.lock.release()
        return True

    def remember(self) -> None:
        if self.remembering:
            for each in self.objects:
                each.remember()
            self.versions = self.count_versions()
            self.epochs = [schedule.last_epoch for schedule in self.schedules or ()]

    def count_versions(self) -> int:
        return sum(tensors.version_of(tensor) for each in self.objects for tensor in each.large)

    def untouched(self) -> bool:
        return self.remembering and self.count_versions() == self.versions

    def updates_are_over(self) -> bool:
        """Say whether each optimizer and schedule has had its one turn since the mark."""
        if not self.remembering or self.schedules is None:
            return False
        stepped = sorted(map(id, self.updates)) == sorted(id(each.value) for each in self.optimizers)
        return stepped and all(now.last_epoch == then + 1 for now, then in zip(self.schedules, self.epochs))


def in_collective(frame: Any) -> bool:
    return frame is not None and frame.f_globals.get("__name__", "").startswith(COLLECTIVES)


def died_in_collective() -> bool:
    return raised_in_collective(getattr(sys, "last_traceback", None))


def raised_in_collective(trace: Any) -> bool:
    while trace and trace.tb_next:
        trace = trace.tb_next
    return trace is not None and in_collective(trace.tb_frame)


COLLECTIVES = ("torch.distributed.", "paddle.distributed.")
