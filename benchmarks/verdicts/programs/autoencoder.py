"""Trains an autoencoder with Lightning, on random pictures."""

import lightning
import torch
from torch import nn


class Autoencoder(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Conv2d(3, 32, 3), nn.ReLU(), nn.ConvTranspose2d(32, 3, 3))

    def training_step(self, batch):
        restored = self.layers(batch)
        loss = nn.functional.mse_loss(restored, batch)
        self.log("loss", loss)
        return loss

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())


loader = torch.utils.data.DataLoader(torch.rand(1280, 3, 32, 32), batch_size=64)
trainer = lightning.Trainer(max_epochs=4, accelerator="cpu", logger=False, enable_checkpointing=False)
trainer.fit(Autoencoder(), loader)
