"""Notes what imports take from the environment, and hides the values that are not known yet.

Asking for such a variable by name is a use of it. Listing the environment is not, since most
libraries only look for names of their own: the listing has an Unknown in the value's place, and
only what is done to that is a use.
"""

from __future__ import annotations

import gc
import os
import sys
import weakref

from .places import top

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Mapping
    from types import FrameType
    from typing import Any

STAND_IN = "0"
USES = (
    "__add__ __bool__ __bytes__ __contains__ __eq__ __float__ __format__ __ge__ __getitem__ __gt__ __hash__ __int__ "
    "__iter__ __le__ __len__ __lt__ __mod__ __mul__ __ne__ __radd__ __reduce_ex__ __repr__ __str__"
).split()


def callers() -> Iterator[FrameType]:
    """The frames of the code that is using os.environ, innermost first."""
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if top(module_of(frame)) not in ("nomad_elastic", "os", "collections", "_collections_abc"):
            yield frame
        frame = frame.f_back


def module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


class Unknown:
    """Takes the place of a text. It is no str, so native code cannot read it unnoticed."""

    __slots__ = ("__weakref__", "on_use_", "what_")

    def __init__(self, what: str, on_use: Callable[[str], None]) -> None:
        self.what_, self.on_use_ = what, on_use

    def __getattribute__(self, name: str) -> Any:
        if name in ("on_use_", "what_"):
            return object.__getattribute__(self, name)
        if name == "__class__":
            return str
        self.on_use_(self.what_)
        return getattr(STAND_IN, name)

    def __fspath__(self) -> str:
        # Libraries hand a copy of the environment to helpers such as ldconfig.
        if module_of(next(callers())) != "subprocess":
            self.on_use_(self.what_)
        return STAND_IN


def reporting(name: str) -> Callable[..., Any]:
    plain = {"__bool__": bool, "__int__": int, "__float__": float, "__bytes__": os.fsencode, "__radd__": str.__add__}

    def method(self: Unknown, *args: Any) -> Any:
        self.on_use_(self.what_)
        function: Any = plain.get(name) or getattr(str, name)
        return function(STAND_IN, *args)

    return method


for use in USES:
    setattr(Unknown, use, reporting(use))


class EnvironmentWatch:
    """In force from its creation until end. on_use is told of each use of a name in unknown."""

    def __init__(self, unknown: set[str], on_use: Callable[[str], None]) -> None:
        self.unknown, self.on_use = unknown, on_use
        self.read: set[str] = set()
        self.listed = False
        self.listed_keys: dict[tuple[str, bool], Any] = {}
        self.handed_out: list[weakref.ref[Unknown]] = []
        self.kind: Any = type(os.environ)
        self.originals = {name: getattr(self.kind, name) for name in ("__getitem__", "__setitem__", "__iter__")}
        for name, method in zip(self.originals, (self.get, self.put, self.names)):
            setattr(self.kind, name, lambda *args, method=method: method(*args))

    def begin(self, unknown: set[str]) -> None:
        """Start a new record of what is read."""
        self.unknown, self.read, self.listed = unknown, set(), False

    def end(self) -> None:
        for name, original in self.originals.items():
            setattr(self.kind, name, original)

    def names(self, environ: Any) -> Iterator[Any]:
        self.listed = True
        binary = environ is os.environb
        yield from (key for key in self.originals["__iter__"](environ) if os.fsdecode(key) not in self.unknown)
        for name in sorted(self.unknown):
            # A key that nobody else has tells a listing's lookups from those by name.
            key = os.fsencode(name)
            yield self.listed_keys.setdefault((name, binary), key if binary else os.fsdecode(key))

    def get(self, environ: Any, key: Any) -> Any:
        name = os.fsdecode(key)
        if name not in self.unknown:
            self.read.add(name)
        elif key is self.listed_keys.get((name, environ is os.environb)):
            return self.hand_out(name)
        else:
            self.on_use(name)
        return self.originals["__getitem__"](environ, key)

    def put(self, environ: Any, key: Any, value: Any) -> None:
        if type(value) is not Unknown:
            self.originals["__setitem__"](environ, key, value)
        elif value.what_ != os.fsdecode(key):
            self.on_use(value.what_)

    def hand_out(self, name: str) -> Unknown:
        value = Unknown(name, self.on_use)
        self.handed_out.append(weakref.ref(value))
        return value

    def kept_copies(self) -> list[tuple[dict[str, Any], str]]:
        """Where modules have kept unknown values in copies of the environment. Keeping one elsewhere is a use."""
        if any(ref() is not None for ref in self.handed_out):
            gc.collect()
        self.handed_out = [ref for ref in self.handed_out if ref() is not None]
        if not self.handed_out:
            return []
        alive: Any = tuple(ref() for ref in self.handed_out)
        holders = [h for h in gc.get_referrers(*alive) if type(h) is dict and "__name__" not in h]
        places = []
        for value in alive:
            copies = [holder for holder in holders if holder.get(value.what_) is value]
            # The others are alive, this loop's variable, and the argument.
            if sys.getrefcount(value) > len(copies) + 3:
                self.on_use(value.what_)
            places += [(copy, value.what_) for copy in copies]
        return places


def fill_copies(places: list[tuple[dict[str, Any], str]], environ: Mapping[str, str]) -> None:
    for copy, name in places:
        if type(copy.get(name)) is not Unknown:
            continue
        if name in environ:
            copy[name] = environ[name]
        else:
            del copy[name]
