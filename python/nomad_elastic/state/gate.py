"""Lets all ranks save at one step, with no vote in ordinary steps.

The agents ask every rank for the first step at which it can still stop, and then aim for the highest.
A rank that has been asked waits at the end of its step until it hears the aim.
"""

from __future__ import annotations

import threading
from typing import Any


class Gate:
    def __init__(self, step: int) -> None:
        self.changed = threading.Condition()
        self.step = step
        self.shut = False
        self.aim: Any = None

    def ask(self) -> int:
        with self.changed:
            self.shut, self.aim = True, None
            return self.step + 1

    def open(self, aim: Any = None) -> None:
        with self.changed:
            self.shut, self.aim = False, aim
            self.changed.notify_all()

    def arrive(self, step: int, whole: bool) -> Any:
        """Return the order that this step fulfils, if there is one."""
        with self.changed:
            self.step = step
            self.changed.wait_for(lambda: not self.shut)
            if self.aim is None or step < self.aim["step"] or not whole:
                return None
            aim, self.aim, self.shut = self.aim, None, self.aim.get("hold", False)
            return aim

    def await_open(self) -> None:
        with self.changed:
            self.changed.wait_for(lambda: not self.shut)
