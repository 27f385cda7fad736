"""Train with DistributedDataParallel on any number of workers, with no checkpoints."""

import sys
import time

import nomad_elastic
import torch
import torch.distributed as dist

dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(16, 4))
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)

state = nomad_elastic.State(model=model, optimizer=optimizer)
for step in state.steps(int(sys.argv[1])):
    torch.manual_seed(step)
    points = torch.randn(240, 16)[rank::world]
    loss = torch.nn.functional.cross_entropy(model(points), points[:, :4].argmax(dim=1))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if rank == 0:
        print(f"step {step} loss {loss.item():.4f} on {world} workers", flush=True)
    time.sleep(0.05)  # stands in for a bigger model

dist.destroy_process_group()
