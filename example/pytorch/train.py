"""Train a small classifier with DistributedDataParallel, on any number of workers.

Nothing here knows about Nomad: torchrun runs it just as well. Three habits make it elastic.
It resumes from the newest checkpoint, it checkpoints on SIGTERM, and its global batch is
fixed, so the result does not depend on how many workers there were at each step.
"""

from __future__ import annotations

import argparse
import os
import signal
import tempfile
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

FEATURES, CLASSES, GLOBAL_BATCH = 16, 4, 96
# Double precision lets runs of different sizes be compared to many digits.
DTYPE = torch.float64


def build() -> tuple[nn.Module, torch.optim.Optimizer]:
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(FEATURES, 32), nn.Tanh(), nn.Linear(32, CLASSES)).to(DTYPE)
    return model, torch.optim.SGD(model.parameters(), lr=0.005, momentum=0.9)


def global_batch(step: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Return random points, labelled by a fixed linear rule. They depend on the step alone."""
    rule = torch.randn(FEATURES, CLASSES, dtype=DTYPE, generator=torch.Generator().manual_seed(0))
    points = torch.randn(GLOBAL_BATCH, FEATURES, dtype=DTYPE, generator=torch.Generator().manual_seed(step))
    return points, (points @ rule).argmax(dim=1)


def train_step(model: nn.Module, optimizer: torch.optim.Optimizer, step: int, rank: int, world: int) -> float:
    """Learn from this rank's share of the batch, and return its share of the loss."""
    points, labels = global_batch(step)
    loss = nn.functional.cross_entropy(model(points[rank::world]), labels[rank::world], reduction="sum") / GLOBAL_BATCH
    optimizer.zero_grad()
    # DDP averages gradients over ranks. Undoing that keeps the sum exact when shares are uneven.
    (loss * world).backward()
    optimizer.step()
    return loss.item()


def checkpoints(folder: Path) -> list[Path]:
    return sorted(folder.glob("step-*.pt"))


def save(folder: Path, step: int, model: nn.Module, optimizer: torch.optim.Optimizer) -> None:
    """Write a checkpoint whole or not at all. Its name holds the step, so a late writer cannot undo a newer one."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=folder, prefix=".partial-", delete=False) as file:
        torch.save({"step": step, "model": model.state_dict(), "optimizer": optimizer.state_dict()}, file)
        file.flush()
        os.fsync(file.fileno())
    os.replace(file.name, folder / f"step-{step:09}.pt")
    print(f"checkpoint at step {step}", flush=True)
    for old in checkpoints(folder)[:-2]:
        old.unlink(missing_ok=True)


def resume(folder: Path, model: nn.Module, optimizer: torch.optim.Optimizer) -> int:
    """Give every rank the newest checkpoint that rank 0 sees, and return its step."""
    saved = checkpoints(folder) if dist.get_rank() == 0 else []
    shared = [torch.load(saved[-1]) if saved else None]
    dist.broadcast_object_list(shared)
    if (state := shared[0]) is None:
        return 0
    model.load_state_dict(state["model"])
    optimizer.load_state_dict(state["optimizer"])
    return state["step"]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--checkpoints", type=Path, required=True, help="a directory that every worker can reach")
    parser.add_argument("--steps", type=int, default=0, help="0 goes on until the directory has a file named FINISH")
    parser.add_argument("--checkpoint-every", type=int, default=50)
    parser.add_argument("--log-every", type=int, default=10)
    parser.add_argument("--step-seconds", type=float, default=0.05, help="a pause that stands in for a bigger model")
    return parser.parse_args()


def main() -> None:
    args = parse_arguments()
    torch.set_num_threads(1)
    model, optimizer = build()
    dist.init_process_group("gloo")
    rank, world = dist.get_rank(), dist.get_world_size()
    step = resume(args.checkpoints, model, optimizer)
    parallel = DistributedDataParallel(model)

    # Until here there was nothing to save, and dying at once was the right answer to SIGTERM.
    signals: list[int] = []
    signal.signal(signal.SIGTERM, lambda number, _: signals.append(number))
    if rank == 0:
        print(f"{'resuming' if step else 'starting'} at step {step} on {world} workers", flush=True)

    stop, finished = False, 0 < args.steps <= step
    while not (stop or finished):
        step += 1
        loss = train_step(parallel, optimizer, step, rank, world)
        time.sleep(args.step_seconds)
        # Ranks get the signal at different moments, so they vote, and all stop at the same step.
        votes = torch.tensor([loss, len(signals), step == args.steps or (args.checkpoints / "FINISH").exists()])
        dist.all_reduce(votes)
        loss, stop, finished = votes[0].item(), bool(votes[1]), bool(votes[2])
        if rank == 0 and (step == 1 or step % args.log_every == 0):
            print(f"step {step} loss {loss:.4f} on {world} workers", flush=True)
        if rank == 0 and (stop or finished or step % args.checkpoint_every == 0):
            save(args.checkpoints, step, model, optimizer)

    dist.barrier()
    if rank == 0:
        print(f"{'finished' if finished else 'stopped'} at step {step}", flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
