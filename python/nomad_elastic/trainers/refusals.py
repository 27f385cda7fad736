"""The reasons for an adapter to stand aside that hold for every trainer."""

from __future__ import annotations

import re
import sys

from ..state.session import Session


def is_within(version: str, oldest: tuple[int, int], newest: tuple[int, int]) -> bool:
    return oldest <= tuple(map(int, re.findall(r"\d+", version)[:2])) <= newest


def has_own_state() -> bool:
    """A process has one Session, and a script that has imported the package may make its State later."""
    package = sys.modules["nomad_elastic"]
    imported = any(value is package for value in vars(sys.modules["__main__"]).values())
    return imported or "nomad_elastic.state.loop" in sys.modules or bool(Session.opened)
