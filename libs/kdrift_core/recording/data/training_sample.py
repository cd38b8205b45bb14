"""Draws a class-balanced sample of a task's training data, and tells the task's classes from stray ones."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
import torch

from kdrift_core.numerics.sampling import balanced_sample
from kdrift_core.recording.data.sources import Batch, Source

TRAIN_SAMPLE = 2000
MAX_STREAMED = 500_000
"""A stream may never end, and may never show one of the classes."""


def draw(source: Source, classes: set[int], seen: Counter[int]) -> Iterator[Batch]:
    """A balanced sample of these classes, read in a seeded order and only as far as needed.

    `seen` counts the labels of all samples that are read, also those of other classes.
    """
    order = None if source.positions is None else np.random.default_rng(0).permutation(source.positions)
    quota = -(-TRAIN_SAMPLE // len(classes))
    taken = Counter[int]()
    passed: list[tuple[int, int]] = []
    for x, y, positions in source.batches(order):
        seen.update(y.tolist())
        keep = np.zeros(len(y), dtype=bool)
        for row, label in enumerate(y.tolist()):
            if label not in classes:
                continue
            if taken[label] < quota and taken.total() < TRAIN_SAMPLE:
                keep[row] = True
                taken[label] += 1
            elif order is not None:
                passed.append((positions[row], label))
        yield x[torch.from_numpy(keep)], y[keep], positions[keep]
        if taken.total() == TRAIN_SAMPLE or (order is None and seen.total() >= MAX_STREAMED):
            return
    if passed:
        # Some classes ran out, so the others make up the number.
        positions, labels = np.array(passed).T
        yield from source.batches(positions[balanced_sample(labels, TRAIN_SAMPLE - taken.total())])


def stray_labels(seen: Counter[int], tested: set[int]) -> set[int]:
    """Labels that the test set lacks, and that are under half as frequent in training as the rarest that it has.

    Tasks with blurry borders have such samples of other tasks. A class that a small test set has merely missed is
    about as frequent as the rarest that it holds.
    """
    rarest = min((seen[label] for label in tested if seen[label]), default=0)
    return {label for label, count in seen.items() if label not in tested and 2 * count < rarest}
