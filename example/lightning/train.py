"""Linear regression with Lightning."""

import os

import lightning
import torch
from torch.utils.data import DataLoader, TensorDataset


class Regression(lightning.LightningModule):  # type: ignore[misc,unused-ignore]
    def __init__(self) -> None:
        super().__init__()
        self.layer = torch.nn.Linear(4, 1)

    def training_step(self, batch: list[torch.Tensor]) -> torch.Tensor:
        inputs, targets = batch
        return torch.nn.functional.mse_loss(self.layer(inputs), targets)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), 0.1)


torch.manual_seed(0)
inputs = torch.randn(1024, 4)
data = TensorDataset(inputs, inputs @ torch.tensor([[2.0], [-3.0], [0.5], [1.0]]))
model = Regression()
trainer = lightning.Trainer(
    strategy="ddp",
    # The size can differ from one generation to the next.
    num_nodes=int(os.environ["GROUP_WORLD_SIZE"]),
    devices=int(os.environ["LOCAL_WORLD_SIZE"]),
    max_epochs=8,
    barebones=True,
)
trainer.fit(model, DataLoader(data, 32))

place = f"process {trainer.global_rank} of {trainer.world_size}"
weights = model.layer.weight.flatten().tolist()
print(f"{place} saw {trainer.num_training_batches} batches, learned", *(f"{w:.2f}" for w in weights))
