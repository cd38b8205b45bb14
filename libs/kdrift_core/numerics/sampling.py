"""Seeded, class-balanced subsamples. Users' data is often sorted by class, so a prefix would not do."""

import numpy as np


def balanced_sample(labels: np.ndarray, size: int, seed: int = 0) -> np.ndarray:
    """Up to `size` positions, ascending, taking from each class in turn until it runs out."""
    shuffled = np.random.default_rng(seed).permutation(len(labels))
    by_class = np.argsort(labels[shuffled], kind="stable")
    ordered = labels[shuffled][by_class]
    turn = np.empty(len(labels), dtype=np.int64)
    turn[by_class] = np.arange(len(labels)) - np.searchsorted(ordered, ordered)
    return np.sort(shuffled[np.argsort(turn, kind="stable")[:size]])


def label_batches(labels: np.ndarray, size: int, batch: int, seed: int = 0) -> list[np.ndarray]:
    """Disjoint batches of positions, `size` at most in all, each with the same mix of up to ten classes.

    With more classes in a batch, each would have a sample or two and the labels would say nothing. A group of
    classes with fewer than `batch` samples makes one smaller batch.
    """
    chosen = balanced_sample(labels, size, seed)
    random = np.random.default_rng(seed)
    classes = random.permutation(np.unique(labels[chosen]))
    batches = []
    for group in np.array_split(classes, -(-len(classes) // 10)):
        members = chosen[np.isin(labels[chosen], group)]
        count = max(len(members) // batch, 1)
        members = random.permutation(members[balanced_sample(labels[members], count * batch, seed)])
        members = members[np.argsort(labels[members], kind="stable")]
        batches += [members[start::count] for start in range(count)]
    return batches
