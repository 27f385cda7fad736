"""Native code reads variables unseen, but its files show which it could ask for."""

from __future__ import annotations

import contextlib

CHUNK = 1 << 24


def libraries() -> set[str]:
    with open("/proc/self/maps", errors="surrogateescape") as maps:
        return {line[line.index("/") : -1] for line in maps if ".so" in line and "/" in line}


def could_read(library: str, variable: str) -> bool:
    # The flags of Paddle and others are read under a name that is put together.
    text = (variable[len("FLAGS_") :] if variable.startswith("FLAGS_") else variable).encode(errors="surrogateescape")
    with contextlib.suppress(OSError), open(library, "rb") as file:
        window = b""
        while chunk := file.read(CHUNK):
            window = window[-len(text) :] + chunk
            if text in window:
                return True
        return False
    return True
