"""Hears of every import, also of a module that is loaded already."""

from __future__ import annotations

import builtins
import importlib

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

# Tracebacks and warnings pass over the frames of this file.
MACHINERY = "<frozen importlib._bootstrap>"
bootstrap: Any = vars(importlib)["_bootstrap"]


def ignore(*_: object) -> None:
    pass


class Tap:
    """on_name is told of a module that is asked for, and of each package above it.

    before_load and after_load surround the search for one and its execution.
    """

    def __init__(self) -> None:
        self.on_name: Callable[[str], None] = ignore
        self.before_load: Callable[[str], None] = ignore
        self.after_load: Callable[[str], None] = ignore
        self.plain_import = plain_import = builtins.__import__
        plain_load = bootstrap._find_and_load

        def __import__(name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> Any:
            try:
                self.statement(name, globals, fromlist, level)
                return plain_import(name, globals, locals, fromlist, level)
            except BaseException as error:
                error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
                raise

        def _find_and_load(name: str, import_: Any) -> Any:
            self.asked(name)
            self.before_load(name)
            try:
                return plain_load(name, import_)
            finally:
                self.after_load(name)

        for function in (__import__, _find_and_load):
            function.__code__ = function.__code__.replace(co_filename=MACHINERY)
        self.tapped_import = builtins.__import__ = __import__
        bootstrap._find_and_load = _find_and_load

    def statement(self, name: str, namespace: Any, fromlist: Any, level: int) -> None:
        if not isinstance(name, str):
            return
        if level and isinstance(namespace, dict):
            package = str(namespace.get("__package__") or "").rsplit(".", level - 1)[0]
            name = f"{package}.{name}" if name else package
        self.asked(name)
        for attribute in fromlist or ():
            self.on_name(f"{name}.{attribute}")

    def asked(self, name: str) -> None:
        if "." in name:
            self.asked(name.rpartition(".")[0])
        self.on_name(name)

    def stop_hearing_names(self) -> None:
        self.on_name = ignore
        if builtins.__import__ is self.tapped_import:
            builtins.__import__ = self.plain_import
