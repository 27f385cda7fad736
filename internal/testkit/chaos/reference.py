"""Compare the weights that the job ended with to those of an undisturbed run of as many steps in one process.

A second run, which misses the batch at half way, shows how large a real difference would be.
"""

from __future__ import annotations

import json
import sys

import torch
from training import Training


def distance(steps: list[int], weights: dict[str, torch.Tensor]) -> float:
    training = Training()
    for step in steps:
        training.step(training.model, step)
    differences = [(value - weights[name]).flatten() for name, value in training.model.state_dict().items()]
    return torch.cat(differences).abs().max().item()


final = torch.load(sys.argv[1])
every = list(range(final["steps"]))
all_but_one = [step for step in every if step != len(every) // 2]
undisturbed, control = distance(every, final["model"]), distance(all_but_one, final["model"])
print(json.dumps({"steps": len(every), "undisturbed": undisturbed, "control": control}))
