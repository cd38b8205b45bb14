"""Measures the time that the recorder adds to a training, and how its memory grows with the test set."""

import argparse
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn
from torch.utils.data import Dataset

from benchmarks.support.harness import peak_bytes
from kdrift_core import Recorder
from kdrift_train.training import train


class RandomImages(Dataset[tuple[Tensor, int]]):
    """Random images of 224 x 224 pixels. Each is made when it is read, so the data set itself takes no memory."""

    def __init__(self, size: int) -> None:
        self.size = size

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        return torch.rand(3, 224, 224, generator=torch.Generator().manual_seed(index)), index % 2


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.recording", description=__doc__)
    parser.add_argument("--benchmark", default="split-cifar10")
    parser.add_argument("--data", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, help="keep the run here")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    end_task = Recorder.end_task
    spans = []

    def timed_end_task(*args: Any, **kwargs: Any) -> None:
        start = time.perf_counter()
        end_task(*args, **kwargs)
        spans.append((start, time.perf_counter()))

    with tempfile.TemporaryDirectory() as folder:
        with patch.object(Recorder, "end_task", timed_end_task):
            train("sgd", options.benchmark, options.out or Path(folder, "run"), data=options.data, seed=options.seed)
        recording = sum(end - start for start, end in spans)
        first_start, _ = spans[0]
        _, last_end = spans[-1]
        # The clock starts only after the first task's training, so that task is assumed to take as long as the others.
        training = (last_end - first_start - recording) * len(spans) / (len(spans) - 1)
        print(
            f"{options.benchmark}: training {training:.1f} s, recording {recording:.2f} s ({recording / training:.1%})"
        )

        model = nn.Sequential(nn.Conv2d(3, 4, 8, stride=8), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 2))
        for size in (200, 2000):
            recorder = Recorder(Path(folder, str(size)), scenario="task")
            _, peak = peak_bytes(partial(recorder.end_task, model, test=RandomImages(size), train=None))
            print(f"A test set of {size * 3 * 224**2 * 4 / 2**20:.0f} MiB: {peak / 2**20:.0f} MiB above idle")


if __name__ == "__main__":
    main()
