"""Small classifiers that are fitted to fixed features or logits, and how good a classifier's probabilities are."""

import torch
from torch import Tensor
from torch.nn import functional

SMALLEST_SHRINKAGE = 0.01
CORRECTION_PENALTY = 1e-3
TEMPERATURES = [2 ** (step / 2) for step in range(-8, 13)]


def linear_discriminant(features: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """`weight[class, feature]` and `bias[class]` of linear discriminant analysis with equal priors, in float64.

    `labels` run from 0, and each occurs. The covariance S within the classes is shrunk towards a multiple of the
    identity, by the oracle approximating shrinkage (Chen et al., 2010):

        C = (1 - r) S + r trace(S) / d I,    weight = mean C^-1,    bias = -(weight . mean) / 2

    Class means are taken relative to their own mean, which keeps the logits small and changes no prediction.
    """
    features = features.double()
    count, width = features.shape
    means = class_means(features, labels)
    centre = means.mean(dim=0)
    # The singular vectors give C^-1 without a d x d matrix, which could be far larger than the samples.
    _, singular_values, directions = torch.linalg.svd(features - means[labels], full_matrices=False)
    variances = singular_values.square() / count
    trace = float(variances.sum())
    trace_of_square = float(variances.square().sum())
    spread = (count + 1) * (trace_of_square - trace**2 / width)
    shrinkage = min(max((trace_of_square + trace**2) / spread, SMALLEST_SHRINKAGE), 1) if spread > 0 else 1
    # With one sample a class there is no variance, and this becomes the nearest class mean.
    floor = shrinkage * trace / width or 1.0

    means = means - centre
    along = means @ directions.T
    weight = (means - along @ directions) / floor + along / ((1 - shrinkage) * variances + floor) @ directions
    return weight, -(weight * (means / 2 + centre)).sum(dim=1)


def class_means(features: Tensor, labels: Tensor) -> Tensor:
    """`[class, feature]`. `labels` run from 0, and each occurs."""
    members = functional.one_hot(labels).to(features.dtype)
    return members.T @ features / members.sum(dim=0)[:, None]


def constant_direction(features: Tensor) -> Tensor:
    """The vector u for which `features @ u` is nearest to 1, by ridge regression. It can stand in for a bias."""
    features = features.double()
    left, singular_values, directions = torch.linalg.svd(features, full_matrices=False)
    ridge = 1e-3 * singular_values.square().mean()
    return (left.sum(dim=0) * singular_values / (singular_values.square() + ridge)) @ directions


def scales_and_shifts(logits: Tensor, targets: Tensor, groups: Tensor, shifts: bool) -> tuple[Tensor, Tensor]:
    """A positive scale and a shift for each column of `logits[sample, class]` that minimise the cross-entropy.

    Columns with the same `groups[class]` share them. A small penalty keeps both finite if the classes are separable.
    """
    logits = logits.double()
    log_scale = logits.new_zeros(int(groups.max()) + 1).requires_grad_()
    shift = torch.zeros_like(log_scale).requires_grad_(shifts)
    optimizer = torch.optim.LBFGS(
        [log_scale, shift] if shifts else [log_scale], line_search_fn="strong_wolfe", max_iter=100
    )

    def objective() -> Tensor:
        optimizer.zero_grad()
        loss = functional.cross_entropy(logits * log_scale.exp()[groups] + shift[groups], targets)
        loss = loss + CORRECTION_PENALTY / 2 * (log_scale.square().sum() + shift.square().mean())
        loss.backward()
        return loss

    optimizer.step(objective)
    return log_scale.detach().exp()[groups], shift.detach()[groups]


def brier_scores(logits: Tensor, targets: Tensor) -> Tensor:
    """`[temperature, sample]`: the squared error of the probabilities (Brier, 1950), at each of `TEMPERATURES`."""
    truth = functional.one_hot(targets, logits.shape[1])
    probabilities = ((logits / temperature).softmax(dim=1).nan_to_num(0) for temperature in TEMPERATURES)
    return torch.stack([(each - truth).square().sum(dim=1) for each in probabilities])
