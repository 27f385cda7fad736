"""Paddle's gloo answers the loss of a peer in the backward pass with std::terminate, which ends the process."""

from __future__ import annotations

import ctypes
from typing import Any, Callable

HANDLER = ctypes.CFUNCTYPE(None)
# Another thread may be inside a handler when it is replaced.
handlers: list[Any] = []


def run_before_terminate(last_act: Callable[[], object]) -> Callable[[], object]:
    """Return a function that undoes this."""
    set_terminate = ctypes.CDLL("libstdc++.so.6")._ZSt13set_terminatePFvvE
    set_terminate.argtypes, set_terminate.restype = [HANDLER], HANDLER

    def handle() -> None:
        try:
            last_act()
        finally:
            before()

    handlers.append(HANDLER(handle))
    before = set_terminate(handlers[-1])
    return lambda: set_terminate(before)
