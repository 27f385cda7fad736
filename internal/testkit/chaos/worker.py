"""Train with no checkpoint, and keep a journal of what this worker is told and does."""

from __future__ import annotations

import json
import os
import sys
import threading
import time
import uuid
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from nomad_elastic import State
from nomad_elastic.state import packing
from training import Training

STEP_SECONDS, TRAP_SECONDS = 0.03, 5
LARGE_BYTES = 1 << 20

env = os.environ
shared, rank, size = Path(env["SHARED"]), int(env["RANK"]), int(env["WORLD_SIZE"])
name = f"{env['ELASTIC_GENERATION']}-{rank}-{uuid.uuid4().hex}.jsonl"
journal = os.open(shared / "journals" / name, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644)


def note(event: str, **facts: Any) -> None:
    os.write(journal, json.dumps({"ns": time.time_ns(), "event": event, **facts}).encode() + b"\n")


def show_life() -> None:
    while True:
        time.sleep(0.05)
        note("alive")


def trap(moment: str) -> None:
    """Stand still here if the rig has asked for that, so that its kill lands. See traps.go."""
    sprung = shared / "traps" / "sprung"
    try:
        (shared / "traps" / f"{moment} {env['HOST']}").rename(sprung)
    except FileNotFoundError:
        return
    time.sleep(TRAP_SECONDS)
    sprung.unlink(missing_ok=True)


def write_in_halves(descriptor: int, memory: memoryview, offset: int) -> None:
    half = len(memory) // 2
    write_at(descriptor, memory[:half], offset)
    # After a periodic snapshot the loop goes on, so that is no hand-over.
    periodic = between_steps and threading.current_thread() is threading.main_thread() and not state._session.gate.shut
    if len(memory) >= LARGE_BYTES and not periodic:
        trap("save")
    write_at(descriptor, memory[half:], offset + half)


def time_to_finish() -> bool:
    votes = torch.tensor([int((shared / "FINISH").exists())])
    dist.all_reduce(votes)
    return bool(votes.item())


world = json.loads(Path(env["ELASTIC_WORLD_FILE"]).read_text())
note(
    "start",
    generation=int(env["ELASTIC_GENERATION"]),
    rank=rank,
    size=size,
    restarts=int(env["ELASTIC_RESTART_COUNT"]),
    master=f"{env['MASTER_ADDR']}:{env['MASTER_PORT']}",
    alloc=env["NOMAD_ALLOC_ID"],
    host=env["HOST"],
    seats=[{"alloc": member["alloc"], "host": member["node"]} for member in world["members"]],
)
threading.Thread(target=show_life, daemon=True).start()

training = Training(halfway=lambda: trap("optimizer step"))
dist.init_process_group("gloo")
# Before State, as DDP would hide a mixed state by giving every rank the weights of rank 0.
parallel = torch.nn.parallel.DistributedDataParallel(training.model)
state = State(model=training.model, optimizer=training.optimizer, scheduler=training.scheduler)
note("resume", step=state.step, state=training.fingerprint())
write_at, packing.write_at = packing.write_at, write_in_halves
for step in state.steps(sys.maxsize):
    between_steps = False
    time.sleep(STEP_SECONDS)
    training.step(parallel, step, rank, size)
    note("step", step=step + 1, state=training.fingerprint())
    # Not in every step, so that a lost peer leaves the others now here, and now in a backward pass.
    if step % 2 and time_to_finish():
        break
    between_steps = True

if rank == 0:
    torch.save({"steps": step + 1, "model": training.model.state_dict()}, shared / "result" / "weights.pt")
dist.barrier()
note("exit")
# Unloading PyTorch takes half a second.
os._exit(0)
