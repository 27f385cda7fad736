"""Linear regression with Hugging Face Accelerate."""

import torch
from accelerate import Accelerator
from torch.utils.data import DataLoader, TensorDataset

accelerator = Accelerator()
torch.manual_seed(0)
inputs = torch.randn(1024, 4)
data = TensorDataset(inputs, inputs @ torch.tensor([[2.0], [-3.0], [0.5], [1.0]]))
layer = torch.nn.Linear(4, 1)
model, optimizer, loader = accelerator.prepare(layer, torch.optim.SGD(layer.parameters(), 0.1), DataLoader(data, 32))

for _ in range(8):
    for batch, targets in loader:
        optimizer.zero_grad()
        accelerator.backward(torch.nn.functional.mse_loss(model(batch), targets))
        optimizer.step()

place = f"process {accelerator.process_index} of {accelerator.num_processes}"
print(f"{place} saw {len(loader)} batches, learned", *(f"{w:.2f}" for w in layer.weight.flatten().tolist()))
accelerator.end_training()
