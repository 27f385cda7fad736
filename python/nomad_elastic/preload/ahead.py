"""Makes imports ahead of time, one step each, and gives up on one that a generation would make differently."""

from __future__ import annotations

import importlib
import re
import sys
from _thread import get_ident

from . import frameworks, native, places
from .environment import EnvironmentWatch, callers, module_of
from .evaluate import Unknowable
from .surroundings import Surroundings, open_paths, shared_state

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, NoReturn

    from .tap import Tap


class Step:
    """One import, or one use of a lazy attribute, with what it took from the process and left in it."""

    def __init__(self, name: str, exact: bool, unknown: set[str]) -> None:
        # exact is false where the script may do anything before it comes to this import.
        self.name, self.exact, self.unknown = name, exact, unknown
        self.before = self.after = Surroundings()
        self.read: set[str] = set()
        self.listed = self.native = False
        # needs are the earlier steps whose modules this one imported.
        self.needs: set[Step] = set()
        self.packages: dict[str, Any] = {}
        self.redo: list[Callable[[], None]] = []
        # lazy is the module and the attribute that this step asked it for.
        self.lazy: tuple[Any, str] | None = None
        # begun holds, for each package that it has begun to import, the variables that it had set by then.
        self.begun: dict[str, dict[str, str | None]] = {}


class Importer:
    def __init__(self, plan: Any, tap: Tap, give_up: Callable[[str, str, list[Any]], NoReturn]) -> None:
        self.variables, self.devices = set(plan["variables"]), plan["devices"]
        self.report_and_give_up = give_up
        self.main_thread = get_ident()
        self.step: Step | None = None
        self.steps: list[Step] = []
        self.owners: dict[str, Step] = {}
        # barred says, for each module that must be left to the script, why.
        self.barred: dict[str, str] = {}
        # used are the variables that were read outside any step, as by a library's thread.
        self.used: set[str] = set()
        self.evaluating = False
        self.copies: list[tuple[dict[str, Any], str]] = []
        self.own_files: dict[str, object] = {}
        self.environment = EnvironmentWatch(self.variables, self.note_use)
        tap.on_name, tap.before_load = self.note_name, self.note_load

    def load(self, name: str, attribute: str = "", *, exact: bool, unsettled: dict[str, bool] | None = None) -> str:
        """Import a module, or get an attribute of one that is loaded. Return the error, if it left no trace.

        unsettled are further variables whose values are not known. Each is true if the script itself sets it.
        """
        unsettled = unsettled or {}
        by_script = sorted(variable for variable, own in unsettled.items() if own)
        libraries = native.libraries() if by_script else set()
        step = Step(f"{name}.{attribute}" if attribute else name, exact, self.variables.union(unsettled))
        loaded, shared, error = set(sys.modules), shared_state(), ""
        self.used |= self.environment.read
        self.environment.begin(step.unknown)
        self.step = step
        try:
            self.perform(step, name, attribute)
        except (Exception, SystemExit) as raised:
            error = f"cannot be imported: {type(raised).__name__}: {str(raised)[:300]}"
        step.after, step.read, step.listed = Surroundings(), self.environment.read, self.environment.listed
        self.adopt(step, [module for module in list(sys.modules) if module not in loaded])
        if step in self.steps:
            if error:
                self.give_up(error)
            for library in native.libraries() - libraries if by_script else ():
                for variable in by_script:
                    if native.could_read(library, variable):
                        self.give_up(f"loads native code, which may read {variable} after the script has set it")
            for what, now in shared_state().items():
                if not exact and shared.get(what, now) != now:
                    self.give_up(f"changes {what} when it is imported")
        for path in open_paths():
            if re.match(self.devices, path):
                self.give_up(f"opens {path} when it is imported")
        if step.listed:
            self.copies = self.environment.kept_copies()
        self.step = None
        self.environment.begin(self.variables)
        return error

    def perform(self, step: Step, name: str, attribute: str) -> None:
        module = importlib.import_module(name)
        if attribute and hasattr(module, attribute):
            step.lazy = module, attribute
        elif attribute:
            importlib.import_module(step.name)

    def adopt(self, step: Step, modules: list[str]) -> None:
        """Make a step the owner of the modules that it has loaded. Standard ones are everybody's."""
        kinds = {package: places.kind_of_loaded(package) for package in set(map(places.top, modules))}
        modules = [name for name in modules if kinds[places.top(name)] != places.STANDARD]
        for name in modules:
            self.owners[name] = step
            file = places.file_of(sys.modules.get(name))
            step.native = step.native or file.endswith(".so")
            if file and kinds[places.top(name)] == places.OWN:
                self.own_files[file] = places.stamp(file)
            if "." not in name:
                step.packages[name] = sys.modules[name]
        if modules:
            self.owners.setdefault(step.name, step)
            self.steps.append(step)

    def current(self) -> Step | None:
        return self.step if get_ident() == self.main_thread else None

    def note_name(self, name: str) -> None:
        if name in self.owners and (step := self.current()):
            step.needs.add(self.owners[name])

    def note_load(self, name: str) -> None:
        step = self.current()
        if step is None or name in sys.modules:
            return
        if name in self.barred:
            self.give_up(f"imports {name}, which {self.barred[name]}")
        if "." not in name:
            step.begun[name] = Surroundings().variables_changed_since(step.before)

    def note_use(self, variable: str) -> None:
        step = self.current()
        if step is None:
            if self.evaluating and get_ident() == self.main_thread:
                raise Unknowable
            self.used.add(variable)
            return
        caller = next(callers())
        redo = frameworks.redo_for(module_of(caller), caller.f_code.co_name)
        if redo is None:
            self.give_up(f"reads {variable} when it is imported")
        step.redo.append(redo)

    def give_up(self, problem: str) -> NoReturn:
        """Ask for another interpreter, without this step but with the libraries that it had finished."""
        assert self.step is not None
        unfinished = {places.top(module_of(frame)) for frame in callers() if frame.f_code.co_name == "<module>"}
        unfinished.add(places.top(self.step.name))
        kept = [
            {"name": name, "env": variables}
            for name, variables in self.step.begun.items()
            if name in sys.modules and name not in unfinished and places.kind_of_loaded(name) != places.STANDARD
        ]
        self.report_and_give_up(self.step.name, problem, kept)
