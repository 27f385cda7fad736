"""The life of a waiting interpreter: it gets a plan, imports, waits for its launch, and turns into a worker."""

from __future__ import annotations

import contextlib
import gc
import importlib
import os
import sys
import time

from ..channel import Channel
from . import frameworks, places
from .ahead import Importer
from .environment import Unknown, fill_copies
from .learn import Learner
from .schedule import Schedule
from .surroundings import Surroundings, open_paths, set_variables
from .tap import Tap
from .watch import Watch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn


class Interpreter:
    def __init__(self, loaded_by_hook: set[str]) -> None:
        self.loaded_by_hook = loaded_by_hook
        self.channel = Channel()
        self.plan = self.channel.receive()
        # A cold start begins before the user's own sitecustomize.
        self.pristine = Surroundings()
        self.launch: Any = None
        self.learned: list[Any] = self.plan["learned"]
        self.learned_so_far = 0

    def warm_up_and_wait(self) -> None:
        start, arguments = Surroundings(), sys.argv[1:]
        self.enter_script_directory()
        installed = places.installed()
        tap = Tap()
        importer = Importer(self.plan, tap, self.give_up)
        schedule = Schedule(self.plan, importer, self.launch_has_come)
        hidden: list[Any] = [Unknown(f"the argument {a}", importer.note_use) if "@{" in a else a for a in arguments]
        sys.argv[1:] = hidden
        try:
            self.warm_up(schedule, importer)
            problem = self.objection(importer, installed) or self.objection_after_edit(schedule, start)
        except Exception as error:
            problem = f"the script's imports could not be worked out: {type(error).__name__}: {str(error)[:300]}"
        importer.environment.end()
        sys.argv[1:] = arguments
        if problem:
            self.channel.send(cold=problem)
            self.start_cold()
        start.restore()
        self.become_worker(importer, tap, schedule)

    def enter_script_directory(self) -> None:
        directory = places.script_directory()
        if directory is not None:
            sys.path.insert(0, directory)
        own = [entry for entry in sys.path if places.kind_of_directory(entry) == places.OWN]
        for name in self.loaded_by_hook:
            if os.path.isfile(places.find_source(places.top(name), own) or ""):
                sys.modules.pop(name, None)

    def launch_has_come(self) -> bool:
        while self.launch is None and self.channel.has_message():
            self.take_message()
        return self.launch is not None

    def take_message(self) -> None:
        message = self.channel.receive()
        self.launch = message.get("launch")
        self.learned += message.get("learned", [])

    def warm_up(self, schedule: Schedule, importer: Importer) -> None:
        schedule.import_opening()
        schedule.import_guesses()
        collected = 0
        while not self.launch_has_come():
            if self.learned:
                learned, self.learned = self.learned, []
                schedule.import_learned(learned)
                self.learned_so_far += len(learned)
                continue
            if len(sys.modules) > collected * 1.1:
                # The imports have run up a debt that the script would pay with a full collection.
                gc.collect()
                collected = len(sys.modules)
                importer.copies = importer.environment.kept_copies()
            progress = {"loaded": bool(importer.steps), "left": schedule.left, "learned": self.learned_so_far}
            self.channel.send(ready=progress)
            name = rename_process(b"elastic-warm")
            self.take_message()
            rename_process(name)

    def objection(self, importer: Importer, installed: dict[str, list[str]]) -> str:
        """Say why this process cannot be the worker that the launch asks for, if it cannot."""
        unforeseen = self.launch["env"].keys() - importer.variables
        read = importer.used.union(importer.environment.read, *(step.read for step in importer.steps))
        if unforeseen and any(step.listed for step in importer.steps):
            return f"a preloaded module had listed the environment before {min(unforeseen)} was in it"
        if stale := read & self.launch["env"].keys():
            return f"a preloaded module had read {min(stale)}"
        if script_arguments(self.plan["argv"], self.launch["argv"]) is None:
            return "the script itself differs by generation"
        for file, stamp in importer.own_files.items():
            if places.stamp(file) != stamp:
                return f"{file} was edited after it was preloaded"
        if importer.steps and any(places.installed_in(place) != before for place, before in installed.items()):
            return "packages were installed or removed after the imports"
        return ""

    def objection_after_edit(self, schedule: Schedule, start: Surroundings) -> str:
        start.restore()
        self.enter_script_directory()
        return schedule.objection_after_edit()

    def become_worker(self, importer: Importer, tap: Tap, schedule: Schedule) -> None:
        set_variables(os.environ, self.launch["env"])
        fill_copies(importer.copies, os.environ)
        arguments = script_arguments(self.plan["argv"], self.launch["argv"]) or []
        if hasattr(sys, "orig_argv"):
            sys.orig_argv[len(sys.orig_argv) - len(sys.argv) + 1 :] = arguments
        sys.argv[1:] = arguments
        self.channel.send(launched={"loaded": bool(importer.steps), "left": schedule.left})
        self.channel.make_way()
        # Files may have come since the finders listed their directories.
        importlib.invalidate_caches()
        frameworks.prepare_for_script()
        self.launched_at, self.open_at_launch = time.monotonic(), open_paths()
        Learner(self.channel, tap, Watch(importer, tap, set(self.launch["env"]), self.start_over).writes)

    def give_up(self, module: str, problem: str, kept: list[Any]) -> NoReturn:
        self.channel.send(exclude={module: {"problem": problem, "kept": kept}})
        self.start_cold()

    def start_over(self, problems: dict[str, str]) -> None:
        """Run the script again without the warm modules, unless that would now cost more than it saves."""
        exclude = {module: {"problem": problem} for module, problem in problems.items()}
        if time.monotonic() - self.launched_at > self.plan["patience"]:
            self.channel.send(exclude=exclude, too_late=True)
            return
        module, problem = next(iter(problems.items()))
        print(f"[elastic] The script starts again, cold, as {module} {problem}.", file=sys.stderr)
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(Exception):
                stream.flush()
        if not has_children() and not any(path.startswith("socket:") for path in open_paths() - self.open_at_launch):
            self.channel.send(exclude=exclude)
            self.start_cold()
        # It may have met its peers, who must then start again too. The answer means that the agent knows.
        if self.channel.send(exclude=exclude, again=True):
            while not self.channel.receive().get("noted"):
                continue
        os._exit(1)

    def start_cold(self) -> NoReturn:
        while self.launch is None:
            self.take_message()
        argv, environment = self.launch["argv"], self.pristine.environ
        set_variables(environment, self.launch["env"])
        try:
            os.chdir(self.pristine.directory)
            os.execvpe(argv[0], argv, environment)
        except OSError as error:
            # This may be inside an import, whose module could catch the error and go on.
            print(f"cannot start {argv[0]}: {error}", file=sys.stderr, flush=True)
            os._exit(1)


def has_children() -> bool:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


def rename_process(name: bytes) -> bytes:
    """Set the name that top shows, and return the one before."""
    try:
        with open("/proc/self/comm", "r+b", buffering=0) as file:
            before = file.read().rstrip(b"\n")
            file.write(name)
    except OSError:
        return name
    return before


def script_arguments(started: list[str], wanted: list[str]) -> list[str] | None:
    """The script's share of a command line, or None if Python's share is not what it was started with."""
    split = len(started) - len(sys.argv) + 1
    return wanted[split:] if started[:split] == wanted[:split] else None
