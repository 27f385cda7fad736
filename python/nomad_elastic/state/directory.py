"""A directory as the keeper of state, under other launchers. The layout is that of the agent's durable copies."""

from __future__ import annotations

import hashlib
import json
import os
import re
import shutil
import sys
import uuid
from pathlib import Path
from typing import Any, Callable

from .errors import StateError
from .packing import Packed
from .saved import Saved

FORMAT = 1
DIGEST_BLOCK = 8 << 20
COPIES_KEPT = 2
COPY_NAME = re.compile(r"step-(\d+)-.*-of-(\d+)")


def digest_of(path: Path) -> str:
    whole = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(DIGEST_BLOCK):
            whole.update(hashlib.sha256(block).digest())
    return whole.hexdigest()


def number(*names: str, default: int) -> int:
    return next((int(os.environ[name]) for name in names if os.environ.get(name)), default)


class Directory:
    takes_orders = False
    # Other launchers have no name for a run that the next run lacks.
    run = ""

    def __init__(self) -> None:
        self.path = Path(os.environ.get("ELASTIC_STATE_DIR") or "elastic-state").absolute()
        every = os.environ.get("ELASTIC_STATE_STEPS", "").strip() or "100"
        if not every.isdecimal() or int(every) < 1:
            raise StateError(f"ELASTIC_STATE_STEPS = {every!r}: want a number of steps, at least 1")
        self.every = int(every)
        self.rank = number(
            "RANK", "PADDLE_TRAINER_ID", "ELASTIC_RANK", "OMPI_COMM_WORLD_RANK", "SLURM_PROCID", default=0
        )
        self.size = number(
            "WORLD_SIZE", "PADDLE_TRAINERS_NUM", "ELASTIC_WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_NTASKS", default=1
        )
        self.saved_step = 0

    def copies(self) -> list[tuple[int, list[Path]]]:
        """Return the step and the manifests of each whole copy, the highest step first."""
        found = []
        for folder in self.path.glob("step-*"):
            if match := COPY_NAME.fullmatch(folder.name):
                manifests = [folder / f"piece-{i}.json" for i in range(int(match[2]))]
                if manifests and all(manifest.exists() for manifest in manifests):
                    found.append((int(match[1]), manifests))
        return sorted(found, reverse=True)

    def find(self) -> Saved | None:
        for step, manifests in self.copies():
            folder = manifests[0].parent
            try:
                ranks = self.verified(manifests)
            except (OSError, ValueError, LookupError) as error:
                self.note(f"The state in {folder} is damaged, and is passed over: {error}")
                continue
            self.note(f"Resuming at step {step} from {folder}")

            def open_file(rank: int, part: str, folder: Path = folder, ranks: Any = ranks) -> tuple[int, int]:
                return os.open(folder / ranks[rank][part]["digest"], os.O_RDONLY), ranks[rank][part]["size"]

            return Saved(step, len(ranks), open_file)
        self.note(f"There is no state in {self.path}, so the script starts from its beginning")
        return None

    def verified(self, manifests: list[Path]) -> list[Any]:
        ranks = []
        for path in manifests:
            manifest = json.loads(path.read_bytes())
            if manifest["format"] > FORMAT:
                raise StateError(f"{path} has format {manifest['format']}, which a later release wrote")
            ranks += manifest["ranks"]
        for file in (files[part] for files in ranks for part in ("head", "body")):
            if digest_of(manifests[0].with_name(file["digest"])) != file["digest"]:
                raise ValueError(f"{file['digest']:.12} does not match its digest")
        return ranks

    def begin(self, step: int, own_checkpoint: str, obey: object) -> None:
        self.saved_step = step

    def answer(self, order: object, **fields: object) -> None:
        pass

    def describe(self, packed: Packed, rescuable: bool, sample: float) -> None:
        pass

    def reached(self, step: int) -> bool:
        return step // self.every > self.saved_step // self.every

    def save(self, step: int, packed: Packed, intact: Callable[[], bool]) -> None:
        index, pieces = (self.rank, self.size) if packed.sharded else (0, 1)
        self.saved_step, before = step, self.saved_step
        if step == before or self.rank != index:
            return
        # Shards of two attempts at one step must not pass for one copy.
        attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0") + "." + os.environ.get("TORCHELASTIC_RUN_ID", "")
        folder = self.path / f"step-{step:012}-{hashlib.sha256(attempt.encode()).hexdigest():.8}-of-{pieces}"
        folder.mkdir(parents=True, exist_ok=True)
        files = {"head": self.write(folder, packed.write_head), "body": self.write(folder, packed.write_body)}
        manifest = json.dumps({"format": FORMAT, "ranks": [files]}).encode()
        self.write(folder, lambda descriptor: os.write(descriptor, manifest), f"piece-{index}.json")
        if index == 0:
            self.prune()

    def write(self, folder: Path, fill: Callable[[int], object], name: str = "") -> dict[str, object]:
        partial = folder / f".partial-{uuid.uuid4()}"
        with partial.open("wb") as file:
            fill(file.fileno())
            os.fsync(file.fileno())
        digest, size = digest_of(partial), partial.stat().st_size
        partial.replace(folder / (name or digest))
        return {"digest": digest, "size": size}

    def prune(self) -> None:
        whole = sorted((manifests[0].parent for _, manifests in self.copies()), key=os.path.getmtime)[-COPIES_KEPT:]
        if len(whole) == COPIES_KEPT:
            for folder in self.path.glob("step-*"):
                if COPY_NAME.fullmatch(folder.name) and os.path.getmtime(folder) < os.path.getmtime(whole[0]):
                    shutil.rmtree(folder, ignore_errors=True)

    def leave(self, failing: bool, last_step: int = 0) -> None:
        pass

    def note(self, text: str) -> None:
        if self.rank == 0:
            print(f"[elastic] {text}", file=sys.stderr, flush=True)
