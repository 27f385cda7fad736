"""Trains 100 steps from its checkpoint on the task's device, and then holds that until it is told to end."""

import os
import time
from pathlib import Path

import torch
import torch.distributed as dist

shared = Path(os.environ["SHARED"])
if stand_in := os.environ.get("STAND_IN"):
    held = os.open(stand_in, os.O_RDONLY)
    device, backend = torch.device("cpu"), "gloo"
else:
    assert torch.cuda.device_count() == 1, torch.cuda.device_count()
    device, backend = torch.device("cuda", int(os.environ["LOCAL_RANK"])), "nccl"
    torch.cuda.set_device(device)
dist.init_process_group(backend)

torch.manual_seed(0)
inputs = torch.randn(256, 16, device=device)
targets = inputs.sum(dim=1, keepdim=True)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(16, 1).to(device))
optimizer = torch.optim.SGD(model.parameters(), lr=0.005)
first = 0
if (shared / "checkpoint").exists():
    first, weights = torch.load(shared / "checkpoint")
    model.load_state_dict(weights)

losses = []
for _ in range(100):
    optimizer.zero_grad()
    loss = torch.nn.functional.mse_loss(model(inputs), targets)
    loss.backward()
    optimizer.step()
    losses.append(loss.item())
torch.save((first + 100, model.state_dict()), shared / "checkpoint")

verdict = "fell" if losses[-1] < losses[0] / 2 else "stayed"
with (shared / "trained").open("a") as report:
    print(f"on {device} from step {first}, the loss {verdict}: {losses[0]:.3f} to {losses[-1]:.3f}", file=report)
while not (shared / "done").exists():
    time.sleep(0.1)
dist.destroy_process_group()
