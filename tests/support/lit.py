"""A tiny LightningModule and its data."""

import lightning
import torch
from torch.utils.data import DataLoader, TensorDataset

from tests.support.runs import TinyNet, task_data

QUIET = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False)
QUIET |= {"num_sanity_val_steps": 0, "devices": 1}


class Lit(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = TinyNet(4)

    def forward(self, x):
        return self.net(x)

    def training_step(self, batch):
        return torch.nn.functional.cross_entropy(self(batch[0]), batch[1])

    def validation_step(self, batch, index, loader=0):
        pass

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.02)


def loader(task, size):
    return DataLoader(TensorDataset(*task_data(task, size)), 16, shuffle=True)
