"""Run the PyTorch example unchanged, and keep a journal of what this worker is told and does."""

from __future__ import annotations

import json
import os
import sys
import threading
import time
import uuid
from pathlib import Path
from typing import Any

import train

env = os.environ
name = f"{env['ELASTIC_GENERATION']}-{env['RANK']}-{uuid.uuid4().hex}.jsonl"
journal = os.open(Path(env["JOURNALS"], name), os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644)


def note(event: str, **facts: Any) -> None:
    os.write(journal, json.dumps({"ns": time.time_ns(), "event": event, **facts}).encode() + b"\n")


def show_life() -> None:
    while True:
        time.sleep(0.05)
        note("alive")


def noting_resume(*args: Any) -> int:
    step = resume(*args)
    note("resume", step=step)
    return step


def noting_step(model: Any, optimizer: Any, step: int, *args: Any) -> float:
    loss = train_step(model, optimizer, step, *args)
    note("step", step=step)
    return loss


def noting_save(folder: Path, step: int, *args: Any) -> None:
    save(folder, step, *args)
    note("checkpoint", step=step)


world = json.loads(Path(env["ELASTIC_WORLD_FILE"]).read_text())
note(
    "start",
    generation=int(env["ELASTIC_GENERATION"]),
    rank=int(env["RANK"]),
    size=int(env["WORLD_SIZE"]),
    restarts=int(env["ELASTIC_RESTART_COUNT"]),
    master=f"{env['MASTER_ADDR']}:{env['MASTER_PORT']}",
    alloc=env["NOMAD_ALLOC_ID"],
    host=env["HOST"],
    seats=[{"alloc": member["alloc"], "host": member["node"]} for member in world["members"]],
)
threading.Thread(target=show_life, daemon=True).start()
resume, train_step, save = train.resume, train.train_step, train.save
train.resume, train.train_step, train.save = noting_resume, noting_step, noting_save
train.main()
note("exit")
# Unloading PyTorch takes half a second, which hundreds of generations would each wait for.
sys.stdout.flush()
os._exit(0)
