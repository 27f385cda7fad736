"""A Lightning script that knows nothing of state and asks for no checkpoint. It logs what each step was made of."""

import hashlib
import os
import time
from pathlib import Path

import lightning
import torch
from torch.utils.data import DataLoader

SHARED, GENERATION = Path(os.environ["SHARED"]), os.environ["ELASTIC_GENERATION"]


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.Sequential(torch.nn.Linear(1, 200), torch.nn.Linear(200, 200), torch.nn.Linear(200, 1))

    def write(self, name, *fields):
        with (SHARED / name).open("a") as file:
            file.write(" ".join(map(str, fields)) + "\n")

    def journal(self, event):
        state, fingerprint = self.trainer.optimizers[0].state, hashlib.sha256()
        for each in self.parameters():
            for tensor in (each, *(value for _, value in sorted(state.get(each, {}).items()))):
                fingerprint.update(tensor.detach().numpy().tobytes())
        self.write("journal", event, GENERATION, self.global_rank, self.global_step, fingerprint.hexdigest()[:16])
        self.journaled = self.global_step

    def on_train_start(self):
        self.journal("resumed")

    def training_step(self, batch):
        rate = self.trainer.optimizers[0].param_groups[0]["lr"]
        for sample in batch.tolist():
            self.write("samples", GENERATION, self.current_epoch, self.global_step, rate, sample)
        time.sleep(0.02)
        return self.layers(batch[:, None] / 100).square().mean()

    def on_train_batch_end(self, *_):
        if self.global_step != self.journaled:
            self.journal("stepped")

    def validation_step(self, batch):
        self.log("error", self.layers(batch[:, None] / 100).square().mean(), sync_dist=True)

    def configure_optimizers(self):
        optimizer, decay = torch.optim.Adam(self.parameters(), 0.001), torch.optim.lr_scheduler.ExponentialLR
        return [optimizer], [{"scheduler": decay(optimizer, 0.999), "interval": "step"}, decay(optimizer, 0.99)]


torch.set_num_threads(1)
# So each generation would start from other weights, and shuffle in another way.
lightning.seed_everything(int(GENERATION))
trainer = lightning.Trainer(
    num_nodes=int(os.environ["GROUP_WORLD_SIZE"]),
    devices=1,
    accelerator="cpu",
    accumulate_grad_batches=3,
    max_epochs=-1,
    enable_progress_bar=False,
    default_root_dir=SHARED,
)
trainer.fit(Model(), DataLoader(range(90), 2, shuffle=True), DataLoader(range(6), 2))
