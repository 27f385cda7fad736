"""The line between a Python process and its member's agent."""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import select

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

INHERITED_DESCRIPTOR = 3
# The script's own descriptors get the numbers that they would in a cold start.
OUT_OF_THE_WAY = 200


class Channel:
    """Each message is one line of JSON. internal/agent/worker/preload/protocol.go defines them."""

    def __init__(self) -> None:
        self.descriptor = INHERITED_DESCRIPTOR
        os.set_inheritable(self.descriptor, False)
        self.inode = os.fstat(self.descriptor).st_ino
        self.unread = b""

    def receive(self) -> Any:
        """Wait for a message. The process ends if the agent has gone."""
        while b"\n" not in self.unread:
            more = os.read(self.descriptor, 1 << 20)
            if not more:
                os._exit(0)
            self.unread += more
        line, _, self.unread = self.unread.partition(b"\n")
        return json.loads(line)

    def has_message(self) -> bool:
        return bool(self.unread or select.select([self.descriptor], [], [], 0)[0])

    def send(self, **fields: object) -> bool:
        """Say whether the message went out. A script may have closed the descriptor, and opened another."""
        with contextlib.suppress(OSError):
            if os.fstat(self.descriptor).st_ino == self.inode:
                os.write(self.descriptor, json.dumps(fields).encode() + b"\n")
                return True
        return False

    def make_way(self) -> None:
        self.descriptor = fcntl.fcntl(INHERITED_DESCRIPTOR, fcntl.F_DUPFD_CLOEXEC, OUT_OF_THE_WAY)
        os.close(INHERITED_DESCRIPTOR)
