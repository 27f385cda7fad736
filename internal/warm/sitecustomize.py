"""Makes a starting Python import some modules, then wait for its generation.

Python imports this file, found through PYTHONPATH, before it turns to the script. So the script is
run by the interpreter itself, exactly as in a cold start, once this import has returned.

The agent is on descriptor 3. It sends a plan and later a launch, and is sent a report, each as one
line of JSON. This file must work on every Python from 3.8.
"""

from __future__ import annotations

import gc
import importlib
import json
import os
import re
import select
import sys
from _thread import get_ident

import elastic_paddle_hook

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from types import FrameType
    from typing import Any, NoReturn

AGENT = 3

# PyTorch's first optimizer or DistributedDataParallel imports this, which takes as long as torch itself.
IMPORTED_ON_FIRST_USE = {"torch": ["torch._dynamo"]}

# These copy the whole environment to start helper programs, and keep no rank from it.
COPIES_HARMLESSLY = {"ctypes", "subprocess", "sysconfig", "platform", "setuptools", "numpy", "torch", "paddle"}

# Reads of a rank, by module and function, whose whole effect can be redone once the rank is known.
REDO = {("paddle.hapi.logger", "setup_logger"): elastic_paddle_hook.set_up_hapi_logger_again}


def package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def callers() -> Iterator[FrameType]:
    """The frames of the code that is using os.environ, innermost first."""
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if frame.f_globals is not globals() and package_of(frame) not in ("os", "collections", "_collections_abc"):
            yield frame
        frame = frame.f_back


class EnvironmentWatch:
    """Notes which variables are used. Where a name is None, all of them were."""

    def __init__(self, on_use: Callable[[str | None], None]) -> None:
        self.kind: Any = type(os.environ)
        self.originals = {name: getattr(self.kind, name) for name in ("__getitem__", "__setitem__", "__iter__")}

        def watched(original: Callable[..., Any]) -> Callable[..., Any]:
            def method(environ: Any, *args: Any) -> Any:
                on_use(os.fsdecode(args[0]) if args else None)
                return original(environ, *args)

            return method

        for name, original in self.originals.items():
            setattr(self.kind, name, watched(original))

    def end(self) -> None:
        for name, original in self.originals.items():
            setattr(self.kind, name, original)


class Interpreter:
    def __init__(self) -> None:
        os.set_inheritable(AGENT, False)
        self.unread = b""
        self.plan = self.receive()
        self.used: set[str] = set()
        self.redo: list[Callable[[], None]] = []
        self.importing = ""
        self.main_thread = get_ident()
        self.hide_hook()
        self.loaded_at_start = set(sys.modules)
        self.environment_at_start = dict(os.environ)
        self.directory_at_start = os.getcwd()
        self.watch = EnvironmentWatch(self.note_use)

    def receive(self) -> Any:
        while b"\n" not in self.unread:
            more = os.read(AGENT, 1 << 20)
            if not more:
                os._exit(0)
            self.unread += more
        line, _, self.unread = self.unread.partition(b"\n")
        return json.loads(line)

    def launch_is_waiting(self) -> bool:
        return bool(self.unread or select.select([AGENT], [], [], 0)[0])

    def report(self, **fields: object) -> None:
        os.write(AGENT, json.dumps(fields).encode() + b"\n")

    def hide_hook(self) -> None:
        here = os.path.dirname(__file__)
        del os.environ["ELASTIC_PRELOAD_SOCKET"]
        sys.path.remove(here)
        del sys.modules[elastic_paddle_hook.__name__]
        sys.path_importer_cache.pop(here, None)
        _, separator, rest = os.environ.pop("PYTHONPATH").partition(os.pathsep)
        if separator:
            os.environ["PYTHONPATH"] = rest
            if not rest and os.getcwd() in sys.path:
                sys.path.remove(os.getcwd())

    def note_use(self, name: str | None) -> None:
        if name is not None and name not in self.plan["variables"]:
            self.used.add(name)
            return
        caller = next(callers())
        redo = REDO.get((caller.f_globals.get("__name__", ""), caller.f_code.co_name))
        if redo is not None:
            self.redo.append(redo)
        elif name is None and package_of(caller) in COPIES_HARMLESSLY:
            pass
        elif self.importing and get_ident() == self.main_thread:
            unfinished = {package_of(frame) for frame in callers() if frame.f_code.co_name == "<module>"}
            self.give_up_on_module(f"reads {name or 'the whole environment'} when it is imported", unfinished)
        else:
            self.used.update([name] if name else self.plan["variables"])

    def give_up_on_module(self, reason: str, unfinished: set[str] | None = None) -> NoReturn:
        """Ask for another interpreter, without this module but with the packages that it has brought in."""
        kept = []
        if unfinished is not None:
            packages = [name for name in sys.modules if "." not in name and not name.startswith("_")]
            kept = [name for name in packages if name not in self.loaded_at_start and name not in unfinished]
        self.report(module=self.importing, problem=reason, kept=kept)
        self.start_cold(self.receive())

    def preload(self) -> None:
        entry = script_directory()
        if entry is not None:
            sys.path.insert(0, entry)
        for name in self.plan["modules"]:
            self.load(name, required=True)
        optional = list(self.plan["optional"])
        for name in self.plan["modules"] + self.plan["optional"]:
            optional += IMPORTED_ON_FIRST_USE.get(name.partition(".")[0], [])
        for name in optional:
            # A generation that is already waiting gains nothing from imports that it may not need.
            if name not in self.plan["excluded"] and not self.launch_is_waiting():
                self.load(name, required=False)
        if entry in sys.path:
            sys.path.remove(entry)
        if not self.launch_is_waiting():
            # The imports have run up a debt that the script would pay with a full collection.
            gc.collect()
        self.report(ready=True)

    def load(self, name: str, required: bool) -> None:
        self.importing = name
        try:
            importlib.import_module(name)
        except (Exception, SystemExit) as error:
            if required:
                self.give_up_on_module(f"cannot be imported: {type(error).__name__}: {str(error)[:300]}")
        for path in open_paths():
            if re.match(self.plan["devices"], path):
                self.give_up_on_module(f"opens {path} when it is imported")
        self.importing = ""

    def launch(self) -> None:
        name = rename_process(b"elastic-warm")
        launch = self.receive()
        rename_process(name)
        self.watch.end()
        stale = sorted(self.used.intersection(launch["env"]))
        arguments = script_arguments(self.plan["argv"], launch["argv"])
        if stale or arguments is None:
            problem = f"a preloaded module had read {stale[0]}" if stale else "the script itself differs by generation"
            self.report(problem=problem)
            self.start_cold(launch)
        set_variables(os.environ, launch["env"])
        if hasattr(sys, "orig_argv"):
            sys.orig_argv[len(sys.orig_argv) - len(sys.argv) + 1 :] = arguments
        sys.argv[1:] = arguments
        os.close(AGENT)
        # Files may have come since the finders listed their directories.
        importlib.invalidate_caches()
        for redo in self.redo:
            redo()
        elastic_paddle_hook.hasten_store()

    def start_cold(self, launch: Any) -> NoReturn:
        self.watch.end()
        environment = self.environment_at_start
        set_variables(environment, launch["env"])
        try:
            os.chdir(self.directory_at_start)
            os.execvpe(launch["argv"][0], launch["argv"], environment)
        except OSError as error:
            # This may be inside an import, whose module could catch the error and go on.
            print(f"cannot start {launch['argv'][0]}: {error}", file=sys.stderr, flush=True)
            os._exit(1)


def set_variables(environment: Any, changes: dict[str, str | None]) -> None:
    for name, value in changes.items():
        if value is None:
            environment.pop(name, None)
        else:
            environment[name] = value


def rename_process(name: bytes) -> bytes:
    """Set the name that top shows, and return the one before."""
    try:
        with open("/proc/self/comm", "r+b", buffering=0) as file:
            before = file.read().rstrip(b"\n")
            file.write(name)
    except OSError:
        return name
    return before


def open_paths() -> Iterator[str]:
    for descriptor in os.listdir("/proc/self/fd"):
        try:
            yield os.readlink(f"/proc/self/fd/{descriptor}")
        except FileNotFoundError:  # the listing's own
            continue


def script_directory() -> str | None:
    """What Python will put first on sys.path, after this hook."""
    if getattr(sys.flags, "safe_path", False):
        return None
    script = sys.argv[0]
    if script in ("-m", "-c"):
        return os.getcwd() if script == "-m" else ""
    return os.path.abspath(script) if os.path.isdir(script) else os.path.dirname(os.path.realpath(script))


def script_arguments(started: list[str], wanted: list[str]) -> list[str] | None:
    """The script's share of a command line, or None if Python's share is not what it was started with."""
    if started == wanted:
        return sys.argv[1:]
    split = len(started) - len(sys.argv) + 1
    return wanted[split:] if started[split:] == sys.argv[1:] and started[:split] == wanted[:split] else None


def run_displaced_sitecustomize() -> bool:
    """Import the sitecustomize that this file was put in front of, and say whether there is one."""
    del sys.modules[__name__]
    try:
        importlib.import_module(__name__)
    except Exception as error:
        if getattr(error, "name", None) != __name__:
            print(f"Error in sitecustomize: {type(error).__name__}: {error}", file=sys.stderr)
        return False
    return True


def main() -> bool:
    try:
        interpreter = Interpreter()
        displaced = run_displaced_sitecustomize()
        interpreter.preload()
        interpreter.launch()
    except BaseException:
        # Python would report this and go on to run the script, with no generation.
        sys.excepthook(*sys.exc_info())
        os._exit(1)
    return displaced


if not main():
    # What site expects to hear when there is no sitecustomize.
    raise ModuleNotFoundError(name=__name__)
