"""Tells the agent which libraries the running script had to load, so that the next interpreter has them."""

from __future__ import annotations

import opcode
import os
import sys
from _thread import get_ident

from . import places
from .environment import callers, module_of
from .tap import MACHINERY

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ..channel import Channel
    from .tap import Tap
    from .watch import Writes

IMPORT_OPCODES = (opcode.opmap["IMPORT_NAME"], opcode.opmap["IMPORT_FROM"])


class Learner:
    def __init__(self, channel: Channel, tap: Tap, writes: Writes) -> None:
        self.channel, self.writes = channel, writes
        self.process = os.getpid()
        # outermost holds, by thread, the library that is being loaded. What it imports comes with it.
        self.outermost: dict[int, tuple[str, dict[str, object]]] = {}
        tap.before_load, tap.after_load = self.before_load, self.after_load

    def before_load(self, name: str) -> None:
        if name in sys.modules or get_ident() in self.outermost:
            return
        package = places.top(name)
        if (places.kind_of_loaded(package) if package in sys.modules else places.locate(package)[0]) == places.LIBRARY:
            entry = {"name": name, "by_script": script_is_importing(), "written": dict(self.writes.names)}
            self.outermost[get_ident()] = name, entry

    def after_load(self, name: str) -> None:
        outermost, entry = self.outermost.get(get_ident(), ("", {}))
        if outermost == name:
            del self.outermost[get_ident()]
            if name in sys.modules and os.getpid() == self.process:
                self.channel.send(imported=entry)


def script_is_importing() -> bool:
    """False where the script has called a library, which imports something of its own accord."""
    frames = [f for f in callers() if f.f_code.co_filename != MACHINERY and places.top(module_of(f)) != "importlib"]
    own = next(filter(places.is_own_frame, frames), None)
    return own is not None and (own is frames[0] or own.f_code.co_code[own.f_lasti] in IMPORT_OPCODES)
