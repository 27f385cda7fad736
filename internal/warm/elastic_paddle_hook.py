"""What a preloaded Paddle needs once its rank is known. sitecustomize.py imports this."""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# After this many seconds, waiting for rank 0 and giving up on it are left to Paddle.
STORE_PATIENCE = 60


def set_up_hapi_logger_again() -> None:
    """Paddle gives this logger a handler on rank 0 alone."""
    logger = sys.modules["logging"].getLogger("hapi")
    logger.handlers.clear()
    sys.modules["paddle.hapi.logger"].setup_logger()


def hasten_store() -> None:
    """Take the waiting out of Paddle's first call for its store, which is most of a warm start."""
    core: Any = sys.modules.get("paddle.base.core")
    open_store = getattr(core, "create_or_get_global_tcp_store", None)
    if open_store is None:
        return

    def open_store_promptly() -> Any:
        core.create_or_get_global_tcp_store = open_store
        host, _, port = os.environ.get("PADDLE_MASTER", "").rpartition(":")
        if not port.isdecimal():
            return open_store()
        if os.environ.get("PADDLE_TRAINER_ID", "0") != "0":
            await_listener(host, int(port))
        store = open_store()
        send_without_delay(int(port))
        return store

    core.create_or_get_global_tcp_store = open_store_promptly


def await_listener(host: str, port: int) -> None:
    """Paddle would sleep for 3 s after dialling too early."""
    import socket
    import time

    began = time.monotonic()
    while (waited := time.monotonic() - began) < STORE_PATIENCE:
        try:
            socket.create_connection((host, port), timeout=2).close()
            return
        except ConnectionRefusedError:
            time.sleep(min(0.002 + waited / 10, 0.5))
        except (OSError, OverflowError, UnicodeError):
            return


def send_without_delay(port: int) -> None:
    """Paddle sends each request in pieces, so Nagle's algorithm holds it for a 40 ms delayed ACK."""
    import contextlib
    import socket

    for name in os.listdir("/proc/self/fd"):
        with contextlib.suppress(OSError):
            # Closing a copy of any other file would drop the process's locks on it.
            if not os.readlink(f"/proc/self/fd/{name}").startswith("socket:"):
                continue
            # The flag keeps a default timeout from making the shared socket non-blocking.
            kind = socket.SOCK_STREAM | socket.SOCK_NONBLOCK
            with socket.fromfd(int(name), socket.AF_INET, kind) as connection:
                if connection.getpeername()[1:2] == (port,):
                    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
