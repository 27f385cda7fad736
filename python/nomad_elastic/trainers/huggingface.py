"""Gives Hugging Face's Trainer a state, or says why it cannot."""

from __future__ import annotations

import functools
import sys
from typing import Any

from ..state import session
from ..state.errors import StateError
from .huggingface_loop import Loop
from .refusals import has_own_state, is_within

# The adapter leans on private methods, so it takes only the releases between those that were tested.
OLDEST, NEWEST = (4, 57), (5, 27)


def adapt(module: Any) -> None:
    plain = module.Trainer.train
    called = False

    @functools.wraps(plain)
    def train(trainer: Any, *args: Any, **kwargs: Any) -> Any:
        nonlocal called
        again, called = called, True
        given = {**dict(zip(("resume_from_checkpoint", "trial", "ignore_keys_for_eval"), args)), **kwargs}
        if again:
            reason = "only the first train() of a process has one"
        else:
            reason = unknown_version(module.__version__) or obstacle(trainer, module, given.get("trial"))
        if not reason:
            return Loop(trainer, given).run(plain)
        text = f"The Trainer keeps no state, and trains as it would without: {reason}"
        try:
            session.note(text)
        except StateError:
            # The agent listens to one process of each rank, and this may be a child of it.
            print(f"[elastic] {text}", file=sys.stderr, flush=True)
        return plain(trainer, *args, **kwargs)

    module.Trainer.train = train


def unknown_version(version: str) -> str:
    if is_within(version, OLDEST, NEWEST):
        return ""
    return "transformers {} is not among the known releases, {}.{} to {}.{}".format(version, *OLDEST, *NEWEST)


def obstacle(trainer: Any, module: Any, trial: Any) -> str:
    args, launch = trainer.args, trainer.accelerator.distributed_type.value
    optimizer = str(getattr(args.optim, "value", args.optim))
    split = getattr(trainer, "is_distributed_loading_by_transformers", False) or trainer.get_tp_size() > 1
    parallelism = getattr(trainer.accelerator, "parallelism_config", None)
    obstacles = {
        "the script uses nomad_elastic.State itself": has_own_state(),
        "this is a trial of a hyperparameter search": trial is not None,
        "DeepSpeed is not supported": trainer.is_deepspeed_enabled,
        "FSDP is not supported": trainer.is_fsdp_enabled or trainer.is_fsdp_xla_enabled,
        f"{launch} is not supported": launch != "NO" and not launch.startswith("MULTI_"),
        "a model that is split over ranks is not supported": split
        or getattr(parallelism, "non_data_parallel_size", 1) > 1
        or module.is_sagemaker_mp_enabled(),
        "a quantized model is not supported": getattr(trainer.model, "is_quantized", False),
        f"{optimizer} updates the model in the backward pass": "layerwise" in optimizer or "lomo" in optimizer,
        "auto_find_batch_size begins the loop again, on some ranks": args.auto_find_batch_size,
        f"{type(trainer).__name__} has a training loop of its own": has_own_loop(trainer, module),
    }
    return next((reason for reason, present in obstacles.items() if present), "")


def has_own_loop(trainer: Any, module: Any) -> bool:
    """An override that names the method again is taken to call the stock one."""
    for name in ("_inner_training_loop", "_run_epoch"):
        method = getattr(trainer, name, None)
        code = getattr(method, "__code__", None)
        if code and getattr(method, "__module__", "") != module.__name__ and name not in code.co_names:
            return True
    return False
