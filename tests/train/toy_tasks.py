"""Tiny tasks that are easy to learn, and a helper that trains a method on them with the real loop."""

from dataclasses import dataclass, field
from functools import partial

import torch

from kdrift_train.loop import TaskTrainer, learn_task, logits_of
from kdrift_train.method import Batch
from kdrift_train.networks.multihead import NetworkSpec
from kdrift_train.registry import NETWORKS
from kdrift_train.settings import TrainingSettings

SIDE, CLASSES, TASKS = 24, 3, 3
WIDTHS = {"mlp": 32, "alexnet": 6, "convnet": 6, "resnet18": 2}


def toy_task(task, size=96, device="cpu"):
    """Each class is a random pattern, and each sample is its class's pattern plus noise."""
    random = torch.Generator().manual_seed(task)
    patterns, y = torch.randn(CLASSES, 1, SIDE, SIDE, generator=random), torch.arange(size) % CLASSES
    x = (patterns[y] + torch.randn(size, 1, SIDE, SIDE, generator=random)) / 1.4
    return Batch(x.to(device, torch.get_default_dtype()), y.to(device), task)


@dataclass
class Learner:
    """A method with its model, which `learn` trains on one toy task at a time."""

    method: object
    network: str = "mlp"
    settings: dict = field(default_factory=dict)
    device: str = "cpu"

    def __post_init__(self):
        spec = NetworkSpec(1, SIDE, TASKS, CLASSES, WIDTHS[self.network])
        self.model = self.method.build(partial(NETWORKS[self.network], spec))
        settings = {"learning_rate": 0.05, "batch_size": 16, "epochs": 4} | self.settings
        self.trainer = TaskTrainer(TrainingSettings(**settings), torch.Generator().manual_seed(0))

    def learn(self, task):
        learn_task(self.model, self.method, toy_task(task, device=self.device), self.trainer)
        return self

    def logits(self, task):
        return logits_of(self.model, toy_task(task, device=self.device))

    def accuracy(self, task):
        return float((self.logits(task).argmax(dim=1).cpu() == toy_task(task).y).float().mean())

    def weights(self):
        return {key: value.clone() for key, value in self.model.state_dict().items()}
