"""Linear regression with DeepSpeed's ZeRO stage 1."""

import deepspeed
import torch
from torch.utils.data import TensorDataset

# On CPU, DeepSpeed would spend a minute compiling a faster all-reduce than this model needs.
deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False

torch.manual_seed(0)
inputs = torch.randn(1024, 4)
data = TensorDataset(inputs, inputs @ torch.tensor([[2.0], [-3.0], [0.5], [1.0]]))
layer = torch.nn.Linear(4, 1)
engine, _, loader, _ = deepspeed.initialize(
    model=layer,
    optimizer=torch.optim.SGD(layer.parameters(), 0.1),
    training_data=data,
    config={
        "train_micro_batch_size_per_gpu": 32,
        "zero_optimization": {"stage": 1},
        "zero_allow_untested_optimizer": True,
    },
)

for _ in range(8):
    for batch, targets in loader:
        engine.backward(torch.nn.functional.mse_loss(engine(batch.to(engine.device)), targets.to(engine.device)))
        engine.step()

place = f"process {engine.global_rank} of {engine.world_size}"
print(f"{place} saw {len(loader)} batches, learned", *(f"{w:.2f}" for w in layer.weight.flatten().tolist()))
