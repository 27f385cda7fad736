"""Chooses between the run's state and the checkpoint that a Lightning script asks for."""

from __future__ import annotations

import os
import pickletools
import zipfile
from collections.abc import Iterator
from typing import Any, Callable

import fsspec
import torch

from ..state.errors import StateError

NO_STEP = -1


def choose(
    trainer: Any, asked: Any, wants_last: bool, state_step: int, note: Callable[[str], None]
) -> tuple[bool, Any]:
    """Return whether to resume from the state, and if not, from which path. All ranks get the same answer.

    Steps are global steps. With no state, a file that the script names and that cannot be used is an error, as it is
    in Lightning: to start afresh could pass for fine-tuning.
    """
    path, step, problem = None, NO_STEP, ""
    for candidate in candidates(asked, wants_last):
        try:
            path, step = candidate, step_of(trainer, candidate, verify_after=state_step)
            break
        except FileNotFoundError:
            pass
        except Exception as error:
            note(problem := f"The checkpoint {candidate} is torn or unusable: {type(error).__name__}: {error}")
    state_steps, steps, named = zip(*gather(trainer, (state_step, step, bool(asked) and not wants_last)))
    if len(set(state_steps)) > 1:
        note("The ranks do not all have the same state, so none uses it")
        state_step = NO_STEP
    if max(steps) > state_step:
        if len(set(steps)) == 1:
            return False, path
        note(f"The ranks do not all see the checkpoint of step {max(steps)}, so none uses it")
    if state_step != NO_STEP:
        return True, None
    if not all(named):
        return False, None
    if max(steps) != NO_STEP:
        raise StateError(f"the ranks do not all see the same checkpoint at {asked}")
    if problem:
        raise StateError(problem)
    return False, asked


def gather(trainer: Any, own: Any) -> list[Any]:
    everyone = [own] * trainer.world_size
    if trainer.world_size > 1:
        torch.distributed.all_gather_object(everyone, own)
    return everyone


def candidates(asked: Any, wants_last: bool) -> Iterator[Any]:
    """Give the path, and for "last" then the others beside it, the newest first."""
    if not asked:
        return
    yield asked
    if wants_last:
        files, path = fsspec.core.url_to_fs(str(asked))
        folder, suffix = os.path.dirname(path), os.path.splitext(path)[1]
        others = [each for each in files.ls(folder, detail=False) if each.endswith(suffix) and each != path]
        for other in sorted(filter(files.isfile, others), key=files.modified, reverse=True):
            yield os.path.join(os.path.dirname(str(asked)), os.path.basename(other))


def step_of(trainer: Any, path: Any, verify_after: int) -> int:
    try:
        with fsspec.open(str(path), "rb") as file, zipfile.ZipFile(file) as archive:
            return archived_step(archive, verify_after)
    except (zipfile.BadZipFile, ImportError, ValueError, IsADirectoryError):
        # It is cut short, or in a place or format that only the script's CheckpointIO knows.
        return int(trainer.strategy.load_checkpoint(path).get("global_step", 0))


def archived_step(archive: zipfile.ZipFile, verify_after: int) -> int:
    """Read little of a checkpoint that is too old to be used, as this is on the way of every restart."""
    (index,) = (name for name in archive.namelist() if name.endswith("/data.pkl"))
    if not archive.getinfo(index).CRC:
        raise ValueError("it was saved without checksums")
    # torch.load would not notice a hole.
    try:
        pickled = archive.read(index)
        step = pickled_step(pickled)
        damaged = archive.testzip() if step > verify_after else None
    except zipfile.BadZipFile:
        damaged = index
    if damaged:
        raise OSError(f"{damaged} does not match its checksum")
    if b"optimizer_states" not in pickled:
        raise OSError("it has only weights")
    return step


def pickled_step(pickled: bytes) -> int:
    """Find global_step, which is among the first keys, with none of the code that loading would run."""
    values = (value for code, value, _ in pickletools.genops(pickled) if "PUT" not in code.name and value is not None)
    step = next(values, None) if "global_step" in values else 0
    if not isinstance(step, int):
        raise ValueError("global_step is not a plain number")
    return step
