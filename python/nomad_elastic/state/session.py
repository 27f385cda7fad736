"""Follows a training loop, and saves its state when the keeper asks or the loop ends."""

from __future__ import annotations

import atexit
import contextlib
import os
import sys
import threading
import time
from typing import Any

from . import agent, tensors
from .directory import Directory
from .errors import StateError
from .gate import Gate
from .guard import Guard, died_in_collective, in_collective
from .objects import PaddleOptimizer, track
from .packing import Packed
from .terminate import run_before_terminate

# A rescue waits this long for the end of a step, or for twice as long as the last step took.
MIN_PATIENCE = 1.0
POLL_SECONDS = 0.005


class Session:
    """A process has one. It loads from saved, which may be None, and then calls begin, mark and finish or abandon."""

    opened: Session | None = None

    def __init__(self) -> None:
        if Session.opened:
            raise StateError("a script has one State: give it all the objects")
        self.keeper = agent.Agent() if agent.VARIABLE in os.environ else Directory()
        Session.opened = self
        self.saved = self.keeper.find()
        self.pid = os.getpid()
        self.in_loop = False
        # Held while a state is being saved, and while the loop is entered or left.
        self.saving = threading.RLock()

    def note(self, text: str) -> None:
        """Tell the user, in a task event."""
        self.keeper.note(text)

    def begin(self, step: int, objects: dict[str, Any], own_checkpoint: str = "") -> None:
        """Enter the loop after so many steps. own_checkpoint names what was loaded in place of saved."""
        if self.saved:
            self.saved.close()
        if self.in_loop:
            self.leave(failing=False)
        self.objects = [track(name, value) for name, value in objects.items()]
        # A state that cannot be saved is an error now, not after hours.
        packed = self.pack(remembered=False)
        self.guard, self.gate = Guard(self.objects, step), Gate(step)
        # On an accelerator, an aborted collective can leave a step half done.
        self.guard.watch(remembering=not packed.on_device and not packed.sharded)
        if self.guard.remembering and any(isinstance(each, PaddleOptimizer) for each in self.objects):
            self.guard.undo.append(run_before_terminate(lambda: self.rescue(patience=0)))
        self.first_step = self.step = step
        self.described = self.rescued = False
        self.versions_at_break: int | None = None
        self.thread = threading.get_ident()
        self.in_loop = True
        atexit.register(self.at_exit)
        self.keeper.begin(step, own_checkpoint, self.obey)

    def mark(self, step: int) -> None:
        """End a step. The next one has this number."""
        whole, self.step = self.guard.mark(step), step
        if whole and self.keeper.reached(step):
            self.save_between_steps()
        if whole and not self.described:
            # Optimizers make their state in the first step.
            self.described = True
            rescuable = self.guard.remembering and not self.guard.changed_early
            self.keeper.describe(self.pack(remembered=False), rescuable, sum(each.sample() for each in self.objects))
        if aim := self.gate.arrive(step, whole):
            began = time.monotonic()
            error = self.save_between_steps()
            if aim.get("hold"):
                flush_output()
            self.keeper.answer(aim, step=step, seconds=time.monotonic() - began, error=error)
            self.gate.await_open()

    def finish(self) -> None:
        """Leave a loop that has run to its end."""
        if self.guard.step > self.first_step:
            self.save_between_steps()
        self.leave(failing=False, last_step=self.step)

    def abandon(self) -> None:
        """Leave the loop in the middle of a step, as for an exception."""
        if not self.in_loop or self.pid != os.getpid():
            return
        if self.guard.changing and self.guard.updates_are_over() and not died_in_collective():
            # Whether this step is whole depends on where the exception came from, which shows only later.
            self.versions_at_break = self.guard.count_versions()
            self.keeper.leave(failing=False)
            return
        self.rescued = not self.rescue(patience=0)
        self.leave(failing=True)

    def at_exit(self) -> None:
        if self.in_loop and self.pid == os.getpid():
            self.rescue(patience=0)
            self.leave(failing=False)

    def leave(self, failing: bool, last_step: int = 0) -> None:
        with self.saving:
            self.in_loop = False
            self.guard.close()
            atexit.unregister(self.at_exit)
        self.keeper.leave(failing, last_step)

    def pack(self, remembered: bool) -> Packed:
        states = {each.name: each.remembered_state() if remembered else each.state() for each in self.objects}
        return Packed(states, {key: value for each in self.objects for key, value in each.per_rank(remembered).items()})

    def save(self, step: int, remembered: bool) -> str:
        """Return why the state was not saved, if it was not."""
        try:
            packed = self.pack(remembered)
            tensors.await_devices(packed.devices)
            self.keeper.save(step, packed, self.guard.untouched if remembered else lambda: True)
        except Exception as error:
            problem = str(error) if isinstance(error, StateError) else f"{type(error).__name__}: {error}"
            self.note(f"The state of step {step} was not saved: {problem}")
            return problem
        return ""

    def save_between_steps(self) -> str:
        with self.saving:
            return self.save(self.step, remembered=False)

    def rescue(self, patience: float, hold: bool = False) -> str:
        """Save the newest whole step, whatever the script is doing. With hold, it makes no further one."""
        guard, deadline = self.guard, time.monotonic() + patience
        if not guard.remembering:
            return "its state can be read only between steps"
        while True:
            with self.saving:
                if not self.in_loop:
                    return "" if self.rescued else "it has left the loop"
                if guard.lock.acquire(blocking=False):
                    problem = "its model was changed outside the optimizer's step"
                    if guard.untouched():
                        problem = self.save(guard.step, remembered=True)
                    if problem or not hold:
                        guard.lock.release()
                    return problem
                if self.stuck_after_updates():
                    return self.save_stuck_step()
            if time.monotonic() >= deadline:
                return "it is between an optimizer's step and the end of the loop's"
            time.sleep(POLL_SECONDS)

    def stuck_after_updates(self) -> bool:
        """Many scripts end a step by summing the loss over all ranks, which is where a lost peer leaves them."""
        if not self.guard.updates_are_over():
            return False
        if self.versions_at_break is None:
            return in_collective(sys._current_frames().get(self.thread)) or died_in_collective()
        return died_in_collective() and self.guard.count_versions() == self.versions_at_break

    def save_stuck_step(self) -> str:
        step, versions = self.step + 1, self.guard.count_versions()

        def intact() -> bool:
            # The next optimizer's step would have changed the versions, or come after a mark.
            return self.step + 1 == step and self.guard.count_versions() == versions

        try:
            self.keeper.save(step, self.pack(remembered=False), intact)
        except StateError:
            # The collective went through after all, so the mark is near.
            return self.rescue(MIN_PATIENCE, hold=True) if self.step >= step else "it went on while it was being copied"
        return ""

    def obey(self, order: Any) -> None:
        kind = order["kind"]
        if kind == "ask":
            self.keeper.answer(order, step=self.gate.ask())
        elif kind == "aim":
            self.gate.open(order)
        elif kind == "open":
            self.gate.open()
        elif kind == "ping":
            self.keeper.answer(order)
        elif kind == "rescue":
            self.keeper.answer(order, error=self.rescue(max(MIN_PATIENCE, 2 * self.guard.step_seconds), hold=True))


def note(text: str) -> None:
    """Tell the user, without using up the process's one Session."""
    if Session.opened:
        Session.opened.note(text)
    elif agent.VARIABLE in os.environ:
        keeper = agent.Agent()
        with contextlib.closing(keeper.calls.socket):
            keeper.note(text)
    else:
        Directory().note(text)


def flush_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()
