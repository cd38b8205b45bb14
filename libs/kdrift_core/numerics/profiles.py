"""Saliency profiles (Eq. 6 of the paper), and the scores whose input gradient is an attribution map (Eq. 7).

profile[sample, filter] = max((saliency - mean[filter]) / sd[filter], 0)
"""

import torch
from torch import Tensor
from torch.nn import functional

FLAT = 1e-14
"""A column with a standard deviation up to this is constant. It gets 1 instead, so that dividing by it is safe."""

BOOSTED_FILTERS = 10
BOOST = 100


class Moments:
    """The mean and sample standard deviation of each column, gathered batch by batch in float64."""

    def __init__(self) -> None:
        self.count = 0
        self.mean = self._squares = torch.zeros((), dtype=torch.float64)

    def add(self, rows: Tensor) -> None:
        """Add `rows[sample, filter]`, by the pairwise update of Chan, Golub and LeVeque (1979)."""
        if len(rows):
            variance, mean = torch.var_mean(rows.double(), dim=0, correction=0)
            shift = mean - self.mean
            total = self.count + len(rows)
            self._squares = self._squares + len(rows) * (variance + shift**2 * self.count / total)
            self.mean = self.mean + shift * len(rows) / total
            self.count = total

    @property
    def sd(self) -> Tensor:
        """The standard deviations, with 1 for a constant column."""
        sd = (self._squares / max(self.count - 1, 1)).sqrt()
        return torch.where(sd <= FLAT, 1.0, sd)


def z_scores(values: Tensor, mean: Tensor, sd: Tensor) -> Tensor:
    """Standardise `values[sample, filter]`, in float64. A saliency profile is the positive part of the result."""
    return (values.double() - mean) / sd


def paper_score(z: Tensor, mean: Tensor) -> Tensor:
    """`[sample]`: the cosine between each sample's profile and the mean saliency (Eq. 7)."""
    return _cosine(z.relu(), mean[None])


def levin_score(z: Tensor, mean: Tensor) -> Tensor:
    """`[sample]`: the score of Levin et al. (2021), which does not use `mean`.

    It is the cosine between the z-scores and a constant copy of them whose largest entries are boosted.
    """
    fixed = z.detach()
    largest = fixed.topk(min(BOOSTED_FILTERS, z.shape[1]), dim=1)
    return _cosine(z, fixed.scatter(1, largest.indices, BOOST * largest.values))


def _cosine(a: Tensor, b: Tensor) -> Tensor:
    return functional.cosine_similarity(a, b, dim=1, eps=1e-100)
