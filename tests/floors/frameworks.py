"""Records two tasks through each framework's callback, in words that old and new releases both understand."""

import lightning
import torch
from avalanche.benchmarks import nc_benchmark
from avalanche.training import Naive
from torch.utils.data import DataLoader, TensorDataset
from transformers import Trainer, TrainingArguments, ViTConfig, ViTForImageClassification

from kdrift_core.integrations.avalanche import RecorderPlugin
from kdrift_core.integrations.lightning import RecorderCallback as LightningCallback
from kdrift_core.integrations.transformers import RecorderCallback as TransformersCallback
from tests.support.runs import TinyNet, task_data


class Lit(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = TinyNet(4)

    def forward(self, x):
        return self.net(x)

    def training_step(self, batch, index):
        return torch.nn.functional.cross_entropy(self(batch[0]), batch[1])

    def validation_step(self, batch, index):
        pass

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.02)


def with_lightning():
    model = Lit()
    callback = LightningCallback("lightning", scenario="class")
    for task in range(2):
        loaders = [DataLoader(TensorDataset(*task_data(task, size)), 16) for size in (80, 40)]
        lightning.Trainer(max_epochs=2, callbacks=[callback], logger=False, accelerator="cpu").fit(model, *loaders)


def with_transformers():
    def samples(task, size):
        return [{"pixel_values": x, "labels": int(y)} for x, y in zip(*task_data(task, size), strict=True)]

    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 32}
    model = ViTForImageClassification(ViTConfig(image_size=8, patch_size=4, num_labels=4, **sizes))
    callback = TransformersCallback("transformers", scenario="class")
    for task in range(2):
        arguments = TrainingArguments("trainer", learning_rate=0.02, report_to="none", use_cpu=True)
        data = {"train_dataset": samples(task, 80), "eval_dataset": samples(task, 40)}
        Trainer(model, arguments, callbacks=[callback], **data).train()


def with_avalanche():
    def dataset(size):
        x, y = task_data(0, size, classes=4)
        data = TensorDataset(x, y)
        data.targets = y.tolist()
        return data

    benchmark = nc_benchmark(dataset(160), dataset(80), 2, task_labels=False, shuffle=False)
    model = TinyNet(4)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.02)
    plugin = RecorderPlugin("avalanche", scenario="class")
    strategy = Naive(model=model, optimizer=optimizer, train_mb_size=16, plugins=[plugin])
    for experience in benchmark.train_stream:
        strategy.train(experience)


if __name__ == "__main__":
    torch.manual_seed(0)
    with_lightning()
    with_transformers()
    with_avalanche()
