"""Seeded, class-balanced subsamples. Users' data is often sorted by class, so its first samples would not do."""

import math

import numpy as np

CLASSES_PER_BATCH = 10


def balanced_sample(labels: np.ndarray, size: int, seed: int = 0) -> np.ndarray:
    """Up to `size` positions in ascending order. The classes take turns to give a random sample, while they can."""
    shuffled = np.random.default_rng(seed).permutation(len(labels))
    by_class = np.argsort(labels[shuffled], kind="stable")
    ordered = labels[shuffled][by_class]
    # A sample's turn is its position among the shuffled samples of its class.
    turn = np.empty(len(labels), dtype=np.int64)
    turn[by_class] = np.arange(len(labels)) - np.searchsorted(ordered, ordered)
    return np.sort(shuffled[np.argsort(turn, kind="stable")[:size]])


def label_batches(labels: np.ndarray, size: int, batch: int, seed: int = 0) -> list[np.ndarray]:
    """Disjoint batches of positions for measuring mutual information, with at most `size` positions in all.

    The classes are split into groups of up to ten, and each batch has an even mix of one group. With more classes in a
    batch, each would have only a sample or two, and the labels would carry no information. A group with fewer than
    `batch` samples makes one smaller batch.
    """
    chosen = balanced_sample(labels, size, seed)
    random = np.random.default_rng(seed)
    classes = random.permutation(np.unique(labels[chosen]))
    batches = []
    for group in np.array_split(classes, math.ceil(len(classes) / CLASSES_PER_BATCH)):
        members = chosen[np.isin(labels[chosen], group)]
        count = max(len(members) // batch, 1)
        members = random.permutation(members[balanced_sample(labels[members], count * batch, seed)])
        # Sort by class and deal the samples out in turn, so that every batch gets the same mix.
        members = members[np.argsort(labels[members], kind="stable")]
        batches += [members[start::count] for start in range(count)]
    return batches
