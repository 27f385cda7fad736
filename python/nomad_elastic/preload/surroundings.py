"""The state of the process that an import starts from, and that it may change."""

from __future__ import annotations

import os
import signal
import sys
import warnings

from . import frameworks

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, MutableMapping
    from typing import Any


class Surroundings:
    """A snapshot."""

    def __init__(self) -> None:
        # Going through os.environ's methods would count as a module's use of it.
        raw: dict[bytes, bytes] = vars(os.environ)["_data"]
        self.environ = {os.fsdecode(name): os.fsdecode(value) for name, value in raw.items()}
        self.path = sys.path[:]
        self.filters = list(warnings.filters)
        self.directory = os.readlink("/proc/self/cwd")  # unlike getcwd, it works in a deleted directory

    def variables_changed_since(self, before: Surroundings) -> dict[str, str | None]:
        return {name: self.environ.get(name) for name, _ in self.environ.items() ^ before.environ.items()}

    def restore(self) -> None:
        self.follow(Surroundings())

    def follow(self, before: Surroundings) -> None:
        """Change the process as it was changed between an earlier snapshot and this one."""
        set_variables(os.environ, self.variables_changed_since(before))
        sys.path[:] = merge(sys.path, before.path, self.path)
        if self.filters != before.filters:
            filters = merge(list(warnings.filters), before.filters, self.filters)
            warnings.resetwarnings()  # also forgets which warnings were shown
            vars(warnings)["filters"].extend(filters)
        if self.directory != before.directory:
            os.chdir(self.directory)


def merge(now: list[Any], before: list[Any], after: list[Any]) -> list[Any]:
    """Apply to a list the additions and removals that were made to another."""
    if now == before:
        return after[:]
    first_old = next((i for i, item in enumerate(after) if item in before), len(after))
    kept = [item for item in now if item in after or item not in before]
    return after[:first_old] + kept + [item for item in after[first_old:] if item not in before]


def set_variables(environment: MutableMapping[str, str], changes: Mapping[str, str | None]) -> None:
    for name, value in changes.items():
        if value is None:
            environment.pop(name, None)
        else:
            environment[name] = value


def shared_state() -> dict[str, object]:
    """What a script sets up for itself, and an import must therefore not change out of turn."""
    state = frameworks.random_states()
    state["a signal handler"] = [signal.getsignal(number) for number in range(1, signal.NSIG)]
    if root := getattr(sys.modules.get("logging"), "root", None):
        state["the root logger"] = root.level, root.handlers[:]
    return state


def open_paths() -> set[str]:
    paths = set()
    for descriptor in os.listdir("/proc/self/fd"):
        try:
            paths.add(os.readlink(f"/proc/self/fd/{descriptor}"))
        except FileNotFoundError:  # the listing's own
            continue
    return paths
