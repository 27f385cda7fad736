"""Tells the project's own modules from the standard library and from installed ones."""

from __future__ import annotations

import functools
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any

OWN, STANDARD, LIBRARY = "own", "standard", "library"
STANDARD_DIRECTORY = os.path.dirname(os.__file__)


def top(name: str) -> str:
    return name.partition(".")[0]


def within(name: str, package: str) -> bool:
    return name == package or name.startswith(package + ".")


def installed_in(directory: str) -> list[str]:
    """The distributions that a directory holds, with their versions."""
    try:
        return sorted(name for name in os.listdir(directory or ".") if name.endswith(".dist-info"))
    except OSError:
        return []


@functools.lru_cache(maxsize=1024)
def kind_of_directory(directory: str) -> str:
    if {"site-packages", "dist-packages"} & set(directory.split(os.sep)):
        return LIBRARY
    if (directory + os.sep).startswith(STANDARD_DIRECTORY + os.sep) or directory.endswith("lib-dynload"):
        return STANDARD
    return LIBRARY if installed_in(directory) else OWN


def locate(package: str) -> tuple[str, list[str]]:
    """The kind of a top-level module and the directories that hold it, found without importing it."""
    for finder in sys.meta_path:
        if getattr(finder, "only_observes", False) or not hasattr(finder, "find_spec"):
            continue
        spec = finder.find_spec(package, None)
        if spec is None:
            continue
        if spec.origin in ("built-in", "frozen"):
            return STANDARD, []
        directories = [os.path.dirname(path) for path in spec.submodule_search_locations or [spec.origin or ""]]
        return (kind_of_directory(directories[0]) if directories[0] else LIBRARY), directories
    return LIBRARY, []


def installed() -> dict[str, list[str]]:
    return {directory: installed_in(directory) for directory in sys.path if kind_of_directory(directory) == LIBRARY}


def names_in(module: object) -> dict[str, Any]:
    """A module's namespace, taken without waking a lazy one."""
    try:
        return object.__getattribute__(module, "__dict__")
    except AttributeError:
        return {}


def is_lazy(module: object) -> bool:
    return "__getattr__" in names_in(module) or hasattr(type(module), "__getattr__")


def file_of(module: object) -> str:
    file = names_in(module).get("__file__")
    return file if isinstance(file, str) else ""


def kind_of_loaded(package: str) -> str:
    module = sys.modules.get(package)
    path = file_of(module)
    if os.path.basename(path).startswith("__init__."):
        path = os.path.dirname(path)
    path = path or next(iter(names_in(module).get("__path__") or ()), "")
    return kind_of_directory(os.path.dirname(path)) if path else STANDARD


def is_own_frame(frame: FrameType) -> bool:
    name = str(frame.f_globals.get("__name__"))
    return name == "__main__" or kind_of_loaded(top(name)) == OWN


def find_source(name: str, directories: list[str]) -> str | None:
    """The file of a module, which is a directory for a namespace package."""
    for suffix in ("/__init__.py", ".py", "/"):
        for directory in directories:
            path = os.path.join(directory, *name.split(".")) + suffix
            if os.path.exists(path):
                return path
    return None


def stamp(path: str) -> tuple[int, int, int] | None:
    """Changes when a file is edited, replaced, made or deleted."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size, status.st_ino


def script_directory() -> str | None:
    """What Python will put first on sys.path, after the hook."""
    if getattr(sys.flags, "safe_path", False):
        return None
    script = sys.argv[0]
    if script in ("-m", "-c"):
        return os.getcwd() if script == "-m" else ""
    return os.path.abspath(script) if os.path.isdir(script) else os.path.dirname(os.path.realpath(script))
