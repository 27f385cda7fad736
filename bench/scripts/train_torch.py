"""Runs all-reduces over gloo and logs each one. It knows nothing of its launcher."""

import os
import time

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
log = os.open(os.environ["STEP_LOG"], os.O_WRONLY | os.O_APPEND)
while True:
    # The sum of the pids names the world.
    world = torch.tensor([os.getpid()])
    dist.all_reduce(world)
    os.write(log, f"{world.item()} {dist.get_world_size()} {dist.get_rank()} {os.getpid()} {time.time_ns()}\n".encode())
    time.sleep(0.01)
