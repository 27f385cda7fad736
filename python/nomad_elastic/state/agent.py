"""The member's agent, as a keeper of state. internal/agent/state/protocol.go defines the messages."""

from __future__ import annotations

import array
import contextlib
import json
import mmap
import os
import socket
import struct
import sys
import threading
from typing import Any, Callable

from .errors import StateError
from .packing import Packed
from .saved import Saved

VARIABLE = "ELASTIC_STATE_SOCKET"
PROTOCOL = 1
RESET_PEAK_MEMORY = "5"
MAX_MESSAGE, MAX_DESCRIPTORS, MAX_TEXT = 1 << 16, 2, 500


class Line:
    def __init__(self, purpose: str) -> None:
        name, _, secret = os.environ[VARIABLE].partition(" ")
        self.socket = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self.socket.settimeout(None)
        self.lock = threading.Lock()
        try:
            self.socket.connect("\0" + name)
        except OSError as error:
            raise StateError(f"the member's agent cannot be reached: {error}") from error
        # A data loader's process must not keep the line open.
        os.register_at_fork(after_in_child=self.socket.close)
        generation, rank = (int(os.environ.get(f"ELASTIC_{name}", -1)) for name in ("GENERATION", "RANK"))
        self.greeting = self.call(purpose, protocol=PROTOCOL, secret=secret, generation=generation, rank=rank)

    def send(self, **fields: object) -> None:
        self.socket.send(json.dumps(fields).encode())

    def receive(self) -> tuple[Any, list[int]]:
        descriptors = array.array("i")
        room = socket.CMSG_LEN(MAX_DESCRIPTORS * descriptors.itemsize)
        message, extras, _, _ = self.socket.recvmsg(MAX_MESSAGE, room, socket.MSG_CMSG_CLOEXEC)
        if not message:
            raise StateError("the member's agent has closed the line")
        for _, _, data in extras:
            descriptors.frombytes(data)
        return json.loads(message), list(descriptors)

    def call(self, kind: str, **fields: object) -> tuple[Any, list[int]]:
        with self.lock:
            self.send(kind=kind, **fields)
            answer, descriptors = self.receive()
        if answer.get("error"):
            raise StateError(answer["error"])
        return answer, descriptors


class Agent:
    takes_orders = True

    def __init__(self) -> None:
        self.calls = Line("calls")
        self.orders: Line | None = None
        (descriptor,) = self.calls.greeting[1]
        # The agent reads this even after the process is killed.
        self.progress = mmap.mmap(descriptor, 8)
        os.close(descriptor)

    def find(self) -> Saved | None:
        found, _ = self.calls.call("resume")
        self.run: str = found.get("run", "")
        return Saved(found["step"], found["ranks"], self.open_file) if found.get("ranks") else None

    def open_file(self, rank: int, part: str) -> tuple[int, int]:
        answer, (descriptor,) = self.calls.call("open", rank=rank, part=part)
        return descriptor, answer["size"]

    def begin(self, step: int, own_checkpoint: str, obey: Callable[[Any], None]) -> None:
        if self.orders is None:
            self.orders = Line("orders")
            threading.Thread(
                target=self.take_orders, args=(self.orders, obey), name="elastic-state", daemon=True
            ).start()
        # The agent keeps room for the memory that a step takes, and loading may have taken more.
        with contextlib.suppress(OSError), open("/proc/self/clear_refs", "w") as peak:
            peak.write(RESET_PEAK_MEMORY)
        answer, _ = self.calls.call("begin", step=step, text=own_checkpoint[:MAX_TEXT])
        if answer.get("text"):
            print(f"[elastic] {answer['text']}", file=sys.stderr, flush=True)

    def take_orders(self, line: Line, obey: Callable[[Any], None]) -> None:
        # A signal handler would not do: none runs while the script is blocked in a collective.
        with contextlib.suppress(StateError, OSError):
            while True:
                obey(line.receive()[0])
        obey({"kind": "open"})

    def answer(self, order: Any, **fields: object) -> None:
        if self.orders is not None:
            with contextlib.suppress(OSError):
                self.orders.send(id=order["id"], **fields)

    def describe(self, packed: Packed, rescuable: bool, sample: float) -> None:
        self.calls.call("describe", body=packed.body_size, sharded=packed.sharded, rescuable=rescuable, sample=sample)

    def reached(self, step: int) -> bool:
        """Say whether to save now. The agent gives orders instead."""
        struct.pack_into("q", self.progress, 0, step)
        return False

    def save(self, step: int, packed: Packed, intact: Callable[[], bool]) -> None:
        sizes = {"head": len(packed.head), "body": packed.body_size}
        _, descriptors = self.calls.call(
            "offer", step=step, sharded=packed.sharded, on_device=packed.on_device, **sizes
        )
        if not descriptors:
            return
        whole = False
        try:
            packed.write_head(descriptors[0])
            packed.write_body(descriptors[1])
            whole = intact()
        finally:
            for descriptor in descriptors:
                os.close(descriptor)
            self.calls.call("written" if whole else "withdraw")
        if not whole:
            raise StateError("it changed while it was being copied")

    def leave(self, failing: bool, last_step: int = 0) -> None:
        self.calls.call("leave", failing=failing, step=last_step)

    def note(self, text: str) -> None:
        self.calls.call("note", text=text[:MAX_TEXT])
