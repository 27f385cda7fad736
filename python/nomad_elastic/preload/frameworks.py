"""What single libraries need in order to be preloaded."""

from __future__ import annotations

import contextlib
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

# PyTorch's first optimizer or DistributedDataParallel loads this, which takes as long as torch itself.
LOADED_ON_FIRST_USE = [("torch", "_dynamo")]

# After this many seconds, waiting for rank 0 and giving up on it are left to Paddle.
STORE_PATIENCE = 60


def redo_for(module: str, function: str) -> Callable[[], None] | None:
    """For a function that reads a rank at import: what makes up for that once the rank is known."""
    if (module, function) == ("paddle.hapi.logger", "setup_logger"):
        return set_up_hapi_logger_again
    if module.endswith("fabric.utilities.rank_zero") and function == "_get_rank":
        return lambda: set_lightning_rank(sys.modules[module])
    return None


def random_states() -> dict[str, object]:
    """An import that draws a number shifts all that a script draws after its seed."""
    getters: dict[str, Callable[[Any], object]] = {
        "random": lambda module: module.getstate(),
        "numpy.random": lambda module: (module.get_state()[1].tobytes(), module.get_state()[2]),
        "torch.random": lambda module: module.get_rng_state().tolist(),
    }
    states = {}
    for name, getter in getters.items():
        with contextlib.suppress(KeyError, AttributeError):
            states[f"the state of {name}"] = getter(sys.modules[name])
    return states


def set_lightning_rank(rank_zero: Any) -> None:
    rank_zero.rank_zero_only.rank = rank_zero._get_rank() or 0


def set_up_hapi_logger_again() -> None:
    """Paddle gives this logger a handler on rank 0 alone."""
    logger = sys.modules["logging"].getLogger("hapi")
    logger.handlers.clear()
    sys.modules["paddle.hapi.logger"].setup_logger()


def prepare_for_script() -> None:
    """Make Paddle's first call for its store wait until rank 0 listens.

    The connection must keep Nagle's delay. Paddle's Gloo groups all use the same keys in the store, and
    without the delay a rank reads its peer's address for the group before.
    """
    core: Any = sys.modules.get("paddle.base.core")
    open_store = getattr(core, "create_or_get_global_tcp_store", None)
    if open_store is None:
        return

    def open_store_promptly() -> Any:
        core.create_or_get_global_tcp_store = open_store
        host, _, port = os.environ.get("PADDLE_MASTER", "").rpartition(":")
        if port.isdecimal() and os.environ.get("PADDLE_TRAINER_ID", "0") != "0":
            await_listener(host, int(port))
        return open_store()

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
