"""Data-parallel linear regression with PaddlePaddle. It resumes from its last checkpoint."""

import argparse
import os
import time
from pathlib import Path

import paddle
import paddle.distributed as dist

TRUE_WEIGHTS = [[2.0], [-3.0], [0.5], [1.0]]

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--checkpoint", type=Path, required=True, help="a file that any member can reach")
parser.add_argument("--steps", type=int, default=300)
parser.add_argument("--pause", type=float, default=0.0, help="seconds to add to each step")
options = parser.parse_args()

dist.init_parallel_env()
rank, world = dist.get_rank(), dist.get_world_size()

total = paddle.to_tensor([rank + 1.0])
if world > 1:
    dist.all_reduce(total)
print(f"rank {rank} of {world}: sum {total.item():.0f}")

model, done = paddle.nn.Linear(4, 1), 0
if options.checkpoint.exists():
    saved = paddle.load(str(options.checkpoint))
    model.set_state_dict(saved["model"])
    done = saved["step"]
if world > 1:
    # Rank 0's checkpoint counts. DataParallel hands out its weights.
    agreed = paddle.to_tensor([done])
    dist.broadcast(agreed, 0)
    done = agreed.item()
print(f"world {world} starts after step {done}")
parallel = paddle.DataParallel(model) if world > 1 else model
optimizer = paddle.optimizer.SGD(0.05, parameters=parallel.parameters())

for step in range(done + 1, options.steps + 1):
    paddle.seed(step * world + rank)
    inputs = paddle.randn([32, 4])
    loss = paddle.nn.functional.mse_loss(parallel(inputs), inputs @ paddle.to_tensor(TRUE_WEIGHTS))
    loss.backward()
    optimizer.step()
    optimizer.clear_grad()
    if step % 10 == 0 and rank == 0:
        partial = options.checkpoint.with_suffix(f".{os.getpid()}")
        paddle.save({"model": model.state_dict(), "step": step}, str(partial))
        partial.replace(options.checkpoint)
        print(f"world {world} saved step {step}, loss {loss.item():.6f}")
    time.sleep(options.pause)

print(f"rank {rank} learned", *(f"{weight:.2f}" for weight in model.weight.flatten().tolist()))
