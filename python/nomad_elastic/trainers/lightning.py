"""Keeps the state of Lightning's Trainer.fit, or says why it does not."""

from __future__ import annotations

import functools
import inspect
import itertools
import os
import sys
from typing import Any

from ..state.session import Session, note
from .lightning_fit import OFF, Fit
from .lightning_progress import NAME
from .refusals import has_own_state, is_within

# The adapter reaches into the loops, which are private. These are the first and last releases that it was tested on.
OLDEST, NEWEST = (2, 2), (2, 6)


# The packages lightning and pytorch_lightning share this count.
fits = itertools.count()


def adapt(module: Any) -> None:
    plain = module.Trainer.fit
    package = sys.modules[module.__name__[: -len(".trainer.trainer")]]

    @functools.wraps(plain)
    def fit(*args: Any, **kwargs: Any) -> Any:
        given = inspect.signature(plain).bind(*args, **kwargs).arguments
        session = session_for(package, given["self"], given.get("model"))
        if session is None:
            return plain(*args, **kwargs)
        with Fit(package, given["self"], session, wants_last=given.get("ckpt_path") == "last").patches:
            return plain(*args, **kwargs)

    module.Trainer.fit = fit


def session_for(package: Any, trainer: Any, model: Any) -> Session | None:
    if next(fits):
        reason = "this is not the script's first fit"
    elif has_own_state():
        reason = "the script has a nomad_elastic.State of its own"
    else:
        reason = obstacle(package, trainer, model)
    if not reason:
        session = Session()
        if not session.saved or NAME in session.saved.names():
            return session
        reason = f"the run's state is another script's, with {', '.join(session.saved.names())}"
    note(OFF + reason)
    return None


def obstacle(package: Any, trainer: Any, model: Any) -> str:
    version = getattr(package, "__version__", "")
    if not is_within(version, OLDEST, NEWEST):
        return "its version is {}, and the known ones are {}.{} to {}.{}".format(version, *OLDEST, *NEWEST)
    strategy, callbacks = trainer.strategy, package.callbacks
    if type(strategy) not in (package.strategies.SingleDeviceStrategy, package.strategies.DDPStrategy):
        return f"it uses {type(strategy).__name__}, and only DDPStrategy and SingleDeviceStrategy are known"
    if getattr(strategy, "_start_method", "popen") != "popen":
        return 'its strategy starts processes of its own: use strategy="ddp"'
    if getattr(strategy, "_model_averaging_period", None):
        return "its replicas differ between averagings"
    workers = int(os.environ.get("ELASTIC_WORLD_SIZE") or trainer.world_size)
    if trainer.world_size != workers:
        return f"its world size is {trainer.world_size}, and the generation's is {workers}"
    if trainer.fast_dev_run:
        return "fast_dev_run is set"
    if any(isinstance(each, (callbacks.LearningRateFinder, callbacks.BatchSizeFinder)) for each in trainer.callbacks):
        return "the Tuner makes trial steps"
    if hasattr(model, "training_step") and "dataloader_iter" in inspect.signature(model.training_step).parameters:
        return "training_step takes dataloader_iter, so the position in the data is unknown"
    return ""
