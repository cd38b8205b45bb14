"""Estimates how long a whole run would take with the unoptimised reference code in `tests/support/literal.py`.

That code is too slow to run in full, so each kind of work is timed on a few samples and scaled up.
"""

from dataclasses import dataclass

import numpy as np
import torch

from benchmarks.support.harness import timed
from benchmarks.support.subjects import Subject
from tests.support import literal

FORWARD_SAMPLES = 500
GRADIENT_SAMPLES = 48
BATCH_SIZE = 100


@dataclass(frozen=True)
class Work:
    """How much work the paper's six views of a run take, counted by kind."""

    predictions: int
    profiles: int
    maps: int
    information_batches: int
    landscape_samples: int
    """The number of samples, times the points of the landscape: 25 x 25 on a plane, or 25 along a line."""


def literal_seconds(subject: Subject, work: Work) -> float:
    """The estimated seconds for `work`, with gradients sample by sample, and information filter by filter."""
    model = subject.model()
    x, y = subject.data(np.arange(FORWARD_SAMPLES))
    weights = [model.get_submodule(name).weight for name in subject.layers]
    pairs = list(zip(x, y, strict=True))[:GRADIENT_SAMPLES]

    @torch.inference_mode()
    def forward() -> list[torch.Tensor]:
        return [model(batch) for batch in x.split(BATCH_SIZE)]

    def profiles() -> list[torch.Tensor]:
        return [literal.saliency(model, weights, *pair, slice(None)) for pair in pairs]

    mean, sd = literal.statistics(torch.stack(profiles()))

    def maps() -> list[torch.Tensor]:
        return [literal.attribution(model, weights, *pair, slice(None), mean, sd) for pair in pairs]

    def information_batch() -> np.ndarray:
        rows = slice(0, FORWARD_SAMPLES, FORWARD_SAMPLES // BATCH_SIZE)
        return literal.information(model, subject.layers, x, [y[rows]], [rows], exact=False)

    forward()  # Warm up.
    return (
        timed(forward) / len(x) * (work.predictions + work.landscape_samples)
        + timed(profiles) / GRADIENT_SAMPLES * work.profiles
        + timed(maps) / GRADIENT_SAMPLES * work.maps
        + timed(information_batch) * work.information_batches
    )
