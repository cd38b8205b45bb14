"""Times the same SGD, A-GEM and EWC trainings in our loop and in Avalanche's. Neither side evaluates or records."""

import argparse
import statistics
import warnings
from collections.abc import Callable

import torch
from avalanche.benchmarks import benchmark_from_datasets
from avalanche.benchmarks.utils import _make_taskaware_tensor_classification_dataset as avalanche_data
from avalanche.training import AGEM, EWC, Naive
from torch import nn

from benchmarks.support.harness import timed
from kdrift_train.benchmark import permuted
from kdrift_train.data.images import load_mnist_5k
from kdrift_train.loop import TaskTrainer, learn_task
from kdrift_train.method import Batch
from kdrift_train.networks.multihead import MultiHead, NetworkSpec
from kdrift_train.registry import METHODS, NETWORKS
from kdrift_train.settings import TrainingSettings

TASKS = 3
JOBS = [
    TrainingSettings(network="mlp", width=400, learning_rate=0.05, batch_size=64, epochs=5),
    TrainingSettings(network="mlp", width=400, learning_rate=0.02, batch_size=10, epochs=1),
    TrainingSettings(network="alexnet", width=24, learning_rate=0.05, batch_size=64, epochs=2),
]
CLASSES = 10
EWC_STRENGTH = 100
MEMORY_PER_CLASS = 13
REFERENCE_BATCH = 256


class OneHead(nn.Module):
    """Uses the first head for every task, so that Avalanche needs no task labels. Our side shares that head too."""

    def __init__(self, network: MultiHead) -> None:
        super().__init__()
        self.network = network
        del network.heads[1:]

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.network(x, 0)


def ours(name: str, model: MultiHead, tasks: list[Batch], settings: TrainingSettings) -> Callable[[], None]:
    """Set a training up in our loop, and return the function that runs it."""
    options = {
        "agem": {"memory_per_class": MEMORY_PER_CLASS, "reference_batch": REFERENCE_BATCH},
        "ewc": {"strength": EWC_STRENGTH},
    }
    method = METHODS[name](**options.get(name, {}))
    trainer = TaskTrainer(settings, torch.Generator())

    def train() -> None:
        for data in tasks:
            learn_task(model, method, data, trainer)

    return train


def theirs(name: str, model: MultiHead, tasks: list[Batch], settings: TrainingSettings) -> Callable[[], None]:
    """Set the same training up in Avalanche, and return the function that runs it."""
    stream = benchmark_from_datasets(train=[avalanche_data(data.x, data.y, task_labels=0) for data in tasks])
    network = OneHead(model)
    kind, options = {
        "sgd": (Naive, {}),
        "agem": (AGEM, {"patterns_per_exp": CLASSES * MEMORY_PER_CLASS, "sample_size": REFERENCE_BATCH}),
        # Our penalty has a factor of one half, and Avalanche's does not.
        "ewc": (EWC, {"ewc_lambda": EWC_STRENGTH / 2, "mode": "online", "decay_factor": 1.0}),
    }[name]
    strategy = kind(
        model=network,
        optimizer=torch.optim.SGD(network.parameters(), settings.learning_rate),
        criterion=nn.CrossEntropyLoss(),
        train_mb_size=settings.batch_size,
        train_epochs=settings.epochs,
        evaluator=None,
        **options,
    )
    return lambda: strategy.train(stream.train_stream)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.training", description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--methods", nargs="+", default=["sgd", "agem", "ewc"])
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    x, y = load_mnist_5k(None).train
    x = (x / 255 - 0.13) / 0.31  # MNIST's mean and standard deviation.
    print("| network | batch | method | our seconds | Avalanche's | times | last task's accuracy, both |")
    print("|---|---|---|---|---|---|---|")
    for settings in JOBS:
        change = permuted if settings.network == "mlp" else lambda images, task: images.rot90(task, (2, 3))
        tasks = [Batch(change(x, task).contiguous(), y, task) for task in range(TASKS)]
        for name in options.methods:
            times: dict[Callable, list[float]] = {ours: [], theirs: []}
            accuracy = {}
            for side in [ours, theirs] * options.repeats:
                torch.manual_seed(0)
                model = NETWORKS[settings.network](NetworkSpec(1, 28, TASKS, CLASSES, settings.width))
                model.heads = nn.ModuleList([model.heads[0]] * TASKS)
                times[side].append(timed(side(name, model, tasks, settings)))
                accuracy[side] = float((model.eval()(tasks[-1].x, 0).argmax(dim=1) == y).float().mean())
            mine, other = map(statistics.median, times.values())
            print(
                f"| {settings.network} | {settings.batch_size} | {name} | {mine:.2f} | {other:.2f} "
                f"| {other / mine:.1f} | {accuracy[ours]:.1%}, {accuracy[theirs]:.1%} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
