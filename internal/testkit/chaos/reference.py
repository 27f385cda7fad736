"""Compare the newest checkpoint in a directory with an undisturbed run of as many steps in one process.

A second run, which misses the batch at half way, shows how large a real difference would be.
"""

from __future__ import annotations

import json
import sys
from pathlib import Path

import torch
import train


def distance(steps: list[int], weights: dict[str, torch.Tensor]) -> float:
    model, optimizer = train.build()
    for step in steps:
        train.train_step(model, optimizer, step, 0, 1)
    differences = [(value - weights[name]).flatten() for name, value in model.state_dict().items()]
    return torch.cat(differences).abs().max().item()


torch.set_num_threads(1)
final = torch.load(train.checkpoints(Path(sys.argv[1]))[-1])
every = list(range(1, final["step"] + 1))
all_but_one = [step for step in every if step != len(every) // 2]
undisturbed, control = distance(every, final["model"]), distance(all_but_one, final["model"])
print(json.dumps({"steps": len(every), "undisturbed": undisturbed, "control": control}))
