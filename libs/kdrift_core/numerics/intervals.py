"""95% confidence intervals for accuracies that were measured on the same test samples."""

import numpy as np

Z_95 = 1.959964
"""A normal variable lies within this many standard deviations of its mean 95% of the time."""


def wilson(correct: np.ndarray) -> tuple[float, float]:
    """The score interval (Wilson, 1927) for an accuracy, from whether each sample is `correct`."""
    count = len(correct)
    right = float(correct.sum())
    half = Z_95 * np.sqrt(right * (count - right) / count + Z_95**2 / 4)
    return (right + Z_95**2 / 2 - half) / (count + Z_95**2), (right + Z_95**2 / 2 + half) / (count + Z_95**2)


def paired(first: np.ndarray, second: np.ndarray) -> tuple[float, float]:
    """The interval of Bonett and Price (2012) for the accuracy of `first[sample]` minus that of `second[sample]`.

    It is the Wald interval for paired samples, after adding one sample that only the first gets right and one that only
    the second does.
    """
    count = len(first) + 2
    won = ((first & ~second).sum() + 1) / count
    lost = ((second & ~first).sum() + 1) / count
    half = Z_95 * np.sqrt((won + lost - (won - lost) ** 2) / count)
    return float(max(won - lost - half, -1)), float(min(won - lost + half, 1))
