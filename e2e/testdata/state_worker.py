"""Trains with no checkpoint of its own, and logs a fingerprint of its whole state as it resumes and after each step.

KIND is ddp, fsdp or paddle, and WIDTH sets the size of the model. Files in SHARED make it fail.
"""

import hashlib
import os
import time
from pathlib import Path

import nomad_elastic

KIND, SHARED, WIDTH = os.environ["KIND"], Path(os.environ["SHARED"]), int(os.environ.get("WIDTH", 600))
GENERATION, RANK, WORLD = (int(os.environ["ELASTIC_" + name]) for name in ("GENERATION", "RANK", "WORLD_SIZE"))

if KIND == "paddle":
    import paddle
    import paddle.distributed as dist

    dist.init_parallel_env()
    paddle.seed(GENERATION)
    model = paddle.nn.Sequential(paddle.nn.Linear(8, WIDTH), paddle.nn.Linear(WIDTH, WIDTH), paddle.nn.Linear(WIDTH, 1))
    parallel = paddle.DataParallel(model) if WORLD > 1 else model
    scheduler = paddle.optimizer.lr.ExponentialDecay(1e-3, 0.999)
    optimizer = paddle.optimizer.Adam(scheduler, parameters=parallel.parameters())

    def train(step):
        paddle.seed(step * 100 + RANK)
        loss = parallel(paddle.randn([4, 8])).square().mean()
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        scheduler.step()
        return loss

    def arrays():
        values = {**model.state_dict(), **optimizer.state_dict()}
        return [values[key].numpy() for key in sorted(values) if isinstance(values[key], paddle.Tensor)]

else:
    import torch
    import torch.distributed as dist
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    torch.set_num_threads(1)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    dist.init_process_group("nccl" if device == "cuda" else "gloo")
    torch.manual_seed(GENERATION)
    model = torch.nn.Sequential(torch.nn.Linear(8, WIDTH), torch.nn.Linear(WIDTH, WIDTH), torch.nn.Linear(WIDTH, 1))
    model.to(device)
    if KIND == "fsdp":
        mesh = init_device_mesh(device, (WORLD,))
        for module in (*model, model):
            parallel = fully_shard(module, mesh=mesh)
    else:
        parallel = torch.nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.Adam(model.parameters(), 1e-3)
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.999)

    def train(step):
        inputs = torch.randn(4, 8, generator=torch.Generator().manual_seed(step * 100 + RANK))
        loss = parallel(inputs.to(device)).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        scheduler.step()
        return loss.detach()

    def arrays():
        moments = [optimizer.state[each][key] for each in model.parameters() for key in sorted(optimizer.state[each])]
        whole = (getattr(each, "full_tensor", each.detach)() for each in (*model.parameters(), *moments))
        return [each.detach().cpu().numpy() for each in whole]


def log(event, step):
    fingerprint = hashlib.sha256(str(scheduler.last_epoch).encode())
    for array in arrays():
        fingerprint.update(array.tobytes())
    with (SHARED / "journal").open("a") as journal:
        journal.write(f"{event} {GENERATION} {RANK} {step} {fingerprint.hexdigest():.16}\n")


state = nomad_elastic.State(model=model, optimizer=optimizer, scheduler=scheduler)
log("resumed", state.step)
for step in state.steps(int(os.environ.get("STEPS", 10**6))):
    if (poison := SHARED / "poison").exists() and step >= int(poison.read_text() or 10**9) and GENERATION < 4:
        raise FloatingPointError("the loss is not a number")
    time.sleep(0.05)
    if (SHARED / f"die-early-{GENERATION}-{RANK}").exists():
        # By now the others wait in their backward pass.
        time.sleep(0.5)
        os.kill(os.getpid(), 9)
    loss = train(step)
    log("stepped", step + 1)
    if WORLD > 1:
        # As scripts do for their logs. A peer that is lost in its optimizer's step leaves the others here.
        if (trap := SHARED / f"die-{GENERATION}-{RANK}").exists():
            os.kill(os.getpid(), int(trap.read_text() or 9))
        dist.all_reduce(loss)
