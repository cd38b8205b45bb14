"""A benchmark: a data set, made into a sequence of tasks."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torchvision.transforms.v2 import InterpolationMode
from torchvision.transforms.v2.functional import rotate

from kdrift_core.errors import UsageError
from kdrift_core.numerics.sampling import balanced_sample
from kdrift_train.data.images import Images, Samples
from kdrift_train.settings import Settings

DEGREES_A_TASK = 18


@dataclass(frozen=True)
class Task:
    """Normalised images with the data set's own labels. `classes` is in the order of the head's columns."""

    classes: list[int]
    class_names: list[str]
    train: Samples
    test: Samples

    def columns(self, labels: Tensor) -> Tensor:
        """The column of the task's head for each label."""
        return (labels[:, None] == torch.tensor(self.classes)).int().argmax(dim=1)

    def holding_out(self, share: float, as_test: bool) -> "Task":
        """Without a class-balanced share of the training set, which is the same for every seed."""
        if not (count := round(share * len(self.train.y))):
            if as_test:
                raise UsageError("--tune records the held-out samples, and there are none. Add --validation 0.1.")
            return self
        held = torch.zeros_like(self.train.y, dtype=torch.bool)
        held[balanced_sample(self.train.y.numpy(), count)] = True
        kept, out = (Samples(self.train.x[part], self.train.y[part]) for part in (~held, held))
        return replace(self, train=kept, test=out if as_test else self.test)


@dataclass(frozen=True)
class Preset:
    """Settings, and by method the settings and options that differ from them."""

    settings: Settings = field(default_factory=Settings)
    methods: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)


def permuted(x: Tensor, task: int) -> Tensor:
    """Every task but the first has its own fixed order of the pixels."""
    order = torch.randperm(x[0].numel(), generator=torch.Generator().manual_seed(task))
    return x.flatten(1)[:, order].view_as(x) if task else x


def rotated(x: Tensor, task: int) -> Tensor:
    """Each task is turned further than the one before, anticlockwise."""
    return rotate(x, DEGREES_A_TASK * task, InterpolationMode.BILINEAR)


@dataclass(frozen=True)
class Benchmark:
    """Consecutive classes make a task. With `change`, each task has all classes, and its own change of the images."""

    load: Callable[[Path | None], Images]
    length: int
    presets: Mapping[str, Preset]
    """The first is the default."""
    change: Callable[[Tensor, int], Tensor] | None = None

    def tasks(self, folder: Path | None = None) -> list[Callable[[], Task]]:
        """Load the images. A task is made when it is called; each channel has the training set's mean 0, variance 1."""
        images = self.load(folder)
        moments = [torch.std_mean(channel.float()) for channel in images.train.x.unbind(dim=1)]
        deviation, mean = torch.tensor(moments).T[..., None, None]
        labels = torch.arange(len(images.class_names))

        def make(index: int) -> Task:
            classes = labels if self.change else labels.chunk(self.length)[index]

            def select(samples: Samples) -> Samples:
                chosen = torch.isin(samples.y, classes)
                x = samples.x[chosen].to(torch.float32, memory_format=torch.contiguous_format)
                x = self.change(x, index) if self.change else x
                return Samples(x.sub_(mean).div_(torch.where(deviation > 0, deviation, 1)), samples.y[chosen])

            names = [images.class_names[label] for label in classes]
            return Task(classes.tolist(), names, select(images.train), select(images.test))

        return [partial(make, index) for index in range(self.length)]
