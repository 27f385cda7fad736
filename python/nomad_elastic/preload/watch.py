"""Stands in for the imports that were made ahead, as the running script comes to each.

It checks that the import would find what it found then, and makes the changes that it made then.
"""

from __future__ import annotations

import contextlib
import os
import sys
from _thread import RLock
from importlib.machinery import PathFinder

from . import places
from .environment import callers
from .surroundings import Surroundings

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from .ahead import Importer, Step
    from .tap import Tap


class Writes:
    """names holds each variable that was set since the launch, and whether the project's own code did so."""

    def __init__(self) -> None:
        self.names: dict[str, bool] = {}
        self.paused = False
        for function in ("putenv", "unsetenv"):
            setattr(os, function, self.noting(getattr(os, function)))

    def noting(self, plain: Callable[..., None]) -> Callable[..., None]:
        def write(name: Any, *value: Any) -> None:
            plain(name, *value)
            if not self.paused:
                name = os.fsdecode(name)
                self.names[name] = self.names.get(name) or any(map(places.is_own_frame, list(callers())[:1]))

        return write


class Watch:
    """on_mismatch is given the steps that would now go differently, with the reason for each."""

    def __init__(
        self, importer: Importer, tap: Tap, launched: set[str], on_mismatch: Callable[[dict[str, str]], None]
    ) -> None:
        self.owners, self.pending = importer.owners, list(importer.steps)
        self.tap, self.on_mismatch = tap, on_mismatch
        self.launched = launched
        self.set_by_steps = {name for step in self.pending for name in step.after.variables_changed_since(step.before)}
        for step in self.pending:
            # A later import may have put another object in a package's place, as transformers does.
            step.packages = {name: sys.modules.get(name) for name in step.packages}
        self.processors = os.sched_getaffinity(0)
        self.writes = Writes()
        self.checking, self.lock = True, RLock()
        # Without the attribute, a lazy module imports again what is behind it, and that is heard.
        lazy = {step: step.lazy for step in self.pending if step.lazy and step.lazy[1] in vars(step.lazy[0])}
        self.hidden = {step: (vars(module), name, vars(module).pop(name)) for step, (module, name) in lazy.items()}
        os.register_at_fork(after_in_child=self.stop_checking)
        tap.on_name = self.note_name
        if not self.pending:
            tap.stop_hearing_names()

    def stop_checking(self) -> None:
        self.checking, self.lock = False, RLock()

    def note_name(self, name: str) -> None:
        if name not in self.owners:
            return
        with self.lock:
            if step := self.owners.pop(name, None):
                self.arrive(step)
            if not self.pending:
                self.tap.stop_hearing_names()

    def arrive(self, step: Step) -> None:
        if step not in self.pending:
            return
        self.pending.remove(step)
        for earlier in [earlier for earlier in self.pending if earlier in step.needs]:
            self.arrive(earlier)
        if step in self.hidden:
            namespace, name, value = self.hidden.pop(step)
            namespace.setdefault(name, value)
        if self.checking and (problem := self.mismatch(step)):
            # The script's next imports most likely have the same trouble.
            same = [later for later in self.pending if later.exact and self.mismatch(later) == problem]
            self.on_mismatch(dict.fromkeys((each.name for each in [step, *same]), problem))
        self.writes.paused = True
        step.after.follow(step.before)
        self.writes.paused = False
        for redo in step.redo:
            redo()

    def mismatch(self, step: Step) -> str:
        now, written = Surroundings(), self.writes.names
        for name in sorted(now.variables_changed_since(step.before).keys() - step.unknown):
            if name not in written and (name in self.launched or name in self.set_by_steps):
                continue
            # Libraries set variables for themselves all the time, and native code reads them unseen.
            meant_for_it = step.exact or written.get(name, True)
            if name in step.read or (meant_for_it and (step.listed or step.native)):
                return f"is imported after the script has set {name}"
        for name, module in step.packages.items():
            if sys.modules.get(name, module) is not module:
                return f"is imported after the script has replaced {name}"
        if shadowed := self.shadowed(step):
            return f"is imported after another {shadowed} has come before it on sys.path"
        if step.exact and now.directory != step.before.directory:
            return "is imported after the script has changed its directory"
        if step.exact and step.native and os.sched_getaffinity(0) != self.processors:
            return "is imported after the script has chosen its processors"
        return ""

    def shadowed(self, step: Step) -> str:
        for directory in sys.path if step.packages else ():
            if not isinstance(directory, str):
                continue
            if directory in step.before.path and places.kind_of_directory(directory) != places.OWN:
                continue
            with contextlib.suppress(OSError):
                for name in step.packages.keys() & {file.partition(".")[0] for file in os.listdir(directory or ".")}:
                    spec, file = PathFinder.find_spec(name), places.file_of(step.packages[name])
                    if spec and spec.origin and file and not os.path.samefile(spec.origin, file):
                        return name
        return ""
