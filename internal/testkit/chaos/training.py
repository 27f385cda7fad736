"""The model and its data, for the workers and for the undisturbed run."""

from __future__ import annotations

import zlib
from typing import Callable

import torch
from torch import nn

# With its momentum the model takes 4.4 MB, so that a hand-over has a middle.
FEATURES, WIDTH, CLASSES, GLOBAL_BATCH = 16, 512, 4, 24
# Double precision lets runs of different sizes be compared to many digits.
DTYPE = torch.float64


class Momentum(torch.optim.Optimizer):
    """SGD that calls halfway when it has updated half of the parameters."""

    def __init__(self, model: nn.Module, halfway: Callable[[], None]) -> None:
        super().__init__(model.parameters(), {"lr": 0.002})
        self.halfway = halfway

    @torch.no_grad()
    def step(self) -> None:
        (group,) = self.param_groups
        for index, parameter in enumerate(group["params"]):
            if index == len(group["params"]) // 2:
                self.halfway()
            if not (state := self.state[parameter]):
                state["velocity"] = torch.zeros_like(parameter)
            parameter.sub_(state["velocity"].mul_(0.9).add_(parameter.grad), alpha=group["lr"])


class Training:
    def __init__(self, halfway: Callable[[], None] = lambda: None) -> None:
        torch.set_num_threads(1)
        torch.manual_seed(0)
        layers = nn.Linear(FEATURES, WIDTH), nn.Tanh(), nn.Linear(WIDTH, WIDTH), nn.Tanh(), nn.Linear(WIDTH, CLASSES)
        self.model = nn.Sequential(*layers).to(DTYPE)
        self.optimizer = Momentum(self.model, halfway)
        self.scheduler = torch.optim.lr_scheduler.ExponentialLR(self.optimizer, 0.9999)

    def step(self, forward: nn.Module, step: int, rank: int = 0, world: int = 1) -> None:
        """Learn from this rank's share of a batch that depends on the step alone."""
        points = torch.randn(GLOBAL_BATCH, FEATURES, dtype=DTYPE, generator=torch.Generator().manual_seed(step))
        points = points[rank::world]
        loss = nn.functional.cross_entropy(forward(points), points[:, :CLASSES].argmax(dim=1), reduction="sum")
        self.optimizer.zero_grad()
        # DDP averages gradients over ranks.
        (loss * world / GLOBAL_BATCH).backward()
        self.optimizer.step()
        self.scheduler.step()

    def fingerprint(self) -> str:
        """Cover every bit of the state, and read none of it through nomad_elastic."""
        checksum = zlib.crc32(repr((self.scheduler.last_epoch, self.optimizer.param_groups[0]["lr"])).encode())
        for parameter in self.model.parameters():
            for tensor in (parameter, *self.optimizer.state.get(parameter, {}).values()):
                checksum = zlib.crc32(tensor.detach().numpy(), checksum)
        return f"{checksum:08x}"
