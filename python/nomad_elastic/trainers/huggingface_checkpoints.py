"""Chooses between the kept state and the Trainer's own checkpoints, some of which may be torn."""

from __future__ import annotations

import json
import os
import re
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

from ..state.session import Session

TRAINER_STATE, RECORD = "trainer_state.json", "elastic_progress.json"
NAME = re.compile(r"checkpoint-(\d+)")


class Checkpoint(NamedTuple):
    path: Path
    step: int
    # What Loop.record gave when it was written. One that was written without this adapter has None.
    record: Any

    @property
    def has_optimizer(self) -> bool:
        return (self.path / "scheduler.pt").exists()


def begin_writing(path: Path, record: dict[str, Any]) -> None:
    """The Trainer writes its state last. One that is there already would make a half-written checkpoint look whole."""
    path.mkdir(parents=True, exist_ok=True)
    (path / TRAINER_STATE).unlink(missing_ok=True)
    (path / RECORD).write_text(json.dumps(record))


def read_record(path: Path) -> Any:
    try:
        return json.loads((path / RECORD).read_bytes())
    except (OSError, ValueError):
        return None


def read_whole(path: Path) -> Checkpoint:
    """Raise ValueError or OSError for a torn one. Only the ends of large files are read."""
    files = {file.name: file for file in path.iterdir() if file.is_file()}
    if TRAINER_STATE not in files or "checkpoint-is-incomplete.txt" in files:
        raise ValueError("it was not written to its end")
    try:
        step = json.loads(files[TRAINER_STATE].read_bytes())["global_step"]
    except (ValueError, LookupError) as error:
        raise ValueError(f"{TRAINER_STATE} is cut short") from error
    # Each rank writes its random state in its own time, and old checkpoints are deleted a file at a time.
    for name, file in files.items():
        if is_cut_short(file):
            raise ValueError(f"{name} is cut short")
        if name.endswith(".index.json") and set(json.loads(file.read_bytes())["weight_map"].values()) - set(files):
            raise ValueError("some of the weights are missing")
    if not any(path.rglob("*model*.safetensors")) and not any(path.rglob("*model*.bin")):
        raise ValueError("the weights are missing")
    if ("scheduler.pt" in files) != any(path.glob("*optimizer*")):
        raise ValueError("the optimizer or the scheduler is missing")
    return Checkpoint(path, step, read_record(path))


def is_cut_short(path: Path) -> bool:
    if path.suffix not in (".safetensors", ".pt", ".pth", ".bin"):
        return False
    size = path.stat().st_size
    with path.open("rb") as file:
        start = file.read(8)
        if path.suffix != ".safetensors":
            return b"PK".startswith(start[:2]) and not zipfile.is_zipfile(file)
        length = int.from_bytes(start, "little")
        if size < 8 + length:
            return True
        tensors = (entry for name, entry in json.loads(file.read(length)).items() if name != "__metadata__")
        return size < 8 + length + max((entry["data_offsets"][1] for entry in tensors), default=0)


def numbered(directory: Path) -> dict[Path, int]:
    matches = ((path, NAME.fullmatch(path.name)) for path in directory.glob("checkpoint-*") if path.is_dir())
    return {path: int(match[1]) for path, match in matches if match}


class Chooser:
    """asked is the script's resume_from_checkpoint, and record is that of the kept state, if there is one."""

    def __init__(self, session: Session, output_dir: str, asked: Any, record: Any) -> None:
        self.session, self.output_dir, self.asked, self.record = session, Path(output_dir), asked, record
        self.named = Path(asked) if isinstance(asked, (str, os.PathLike)) else None
        self.state_step = session.saved.step if session.saved else -1
        self.notes: list[str] = []
        # True if what the script named is no checkpoint at all, which is for the Trainer to complain of.
        self.leave_to_trainer = False

    def is_related(self, path: Path) -> bool:
        """Say whether this run wrote it, or an earlier one whose state this one carries on."""
        record = read_record(path)
        if not record:
            return False
        if self.record:
            return bool(record["lineage"] == self.record["lineage"])
        return bool(record["run"]) and record["run"] == self.session.keeper.run

    def read(self, path: Path) -> Checkpoint | None:
        try:
            return read_whole(path)
        except (OSError, ValueError) as error:
            self.notes.append(f"The checkpoint {path} is torn, and is passed over: {error}")
            return None

    def newer_than_state(self, directory: Path) -> list[Path]:
        return [path for path, step in sorted(numbered(directory).items()) if step > self.state_step]

    def candidates(self) -> dict[int, Checkpoint]:
        """Return, by step, the whole checkpoints that would be better than the state."""
        wanted: list[Checkpoint | None] = []
        if self.named and self.named.is_dir():
            wanted = [self.read(self.named)]
            if not wanted[0] and (match := NAME.fullmatch(self.named.name)):
                older = (path for path, step in numbered(self.named.parent).items() if step < int(match[1]))
                wanted = [self.read(path) for path in older]
        elif self.asked and not self.named:
            wanted = [self.read(path) for path in self.newer_than_state(self.output_dir)]
        own = (self.read(path) for path in self.newer_than_state(self.output_dir) if self.is_related(path))
        # With save_only_model, the optimizer and the schedule would begin again.
        usable = [each for each in wanted if each and (each.has_optimizer or not self.record)]
        usable += [each for each in own if each and each.has_optimizer]
        return {each.step: each for each in usable if each.step > self.state_step}

    def choose(self) -> Checkpoint | None:
        """Return the newest that every rank has. This is a collective."""
        from accelerate.utils import gather_object

        found = self.candidates()
        wrong = bool(self.named and not (self.named.is_dir() and NAME.fullmatch(self.named.name)))
        steps, wrongs = zip(*gather_object([(set(found), wrong)]))
        step, newest = max(set.intersection(*steps), default=-1), max(set.union(*steps), default=-1)
        if step < newest:
            self.notes.append(f"The checkpoint of step {newest} is passed over, as not every rank has it whole")
        self.leave_to_trainer = step < 0 and not self.record and any(wrongs)
        if self.asked and step < 0 and not self.record and not self.leave_to_trainer:
            place = self.named.parent if self.named else self.output_dir
            self.notes.append(f"There is no whole checkpoint in {place} to resume from, so training begins at step 0")
        return found.get(step)
