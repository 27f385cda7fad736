"""State, for scripts that have a loop of their own."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from .objects import track
from .session import Session


class State:
    """Training state that outlives the workers.

    It takes any objects with state_dict and load_state_dict, and restores them at once if the run has
    a state. step is the number of steps done.
    """

    def __init__(self, **objects: Any) -> None:
        if not objects:
            raise TypeError("State needs the objects to keep, as in State(model=model, optimizer=optimizer)")
        for name, value in objects.items():
            track(name, value)
        self._objects, self._session = objects, Session()
        self._total: int | None = None
        self.step = 0
        if saved := self._session.saved:
            for name, value in objects.items():
                saved.load(name, value)
            self.step = saved.step

    def steps(self, total: int) -> Steps:
        """Count from where the run had got to, up to total - 1. Each turn of the loop is one step."""
        if self._total is not None and total <= self._total:
            raise ValueError(
                f"steps({total}) follows steps({self._total}): it counts the steps of the whole run, not of an epoch"
            )
        self._total = total
        return Steps(self, total)


class Steps:
    """It has a length, for progress bars."""

    def __init__(self, state: State, total: int) -> None:
        self.state, self.total = state, total

    def __len__(self) -> int:
        return max(int(self.total) - self.state.step, 0)

    def __iter__(self) -> Iterator[int]:
        state, session = self.state, self.state._session
        session.begin(state.step, state._objects)
        try:
            while state.step < self.total:
                yield state.step
                state.step += 1
                session.mark(state.step)
        except BaseException:
            # An exception in the loop's body closes this generator on its way out.
            session.abandon()
            raise
        session.finish()
