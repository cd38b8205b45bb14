"""95% confidence intervals for accuracies that were measured on the same test samples."""

import numpy as np

Z_95 = 1.959964


def wilson(correct: np.ndarray) -> tuple[float, float]:
    """Wilson's interval for the share of `correct[sample]`."""
    count, right = len(correct), float(correct.sum())
    half = Z_95 * np.sqrt(right * (count - right) / count + Z_95**2 / 4)
    return (right + Z_95**2 / 2 - half) / (count + Z_95**2), (right + Z_95**2 / 2 + half) / (count + Z_95**2)


def paired(first: np.ndarray, second: np.ndarray) -> tuple[float, float]:
    """The interval of Bonett and Price for the accuracy of `first` minus that of `second`."""
    count = len(first) + 2
    won, lost = (((a & ~b).sum() + 1) / count for a, b in ((first, second), (second, first)))
    half = Z_95 * np.sqrt((won + lost - (won - lost) ** 2) / count)
    return float(max(won - lost - half, -1)), float(min(won - lost + half, 1))
