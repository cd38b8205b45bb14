"""Recognises and recomputes prototypes: the class means that a nearest-mean classifier compares features with.

Such classifiers are those of iCaRL (Rebuffi et al., 2017) and SimpleCIL. Their prototypes go stale when the features
drift afterwards (Yu et al., "Semantic Drift Compensation", 2020).
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from kdrift_core.evaluation.evaluation_set import EvaluationSet
from kdrift_core.network.execute import Network
from kdrift_core.network.inspect.prototypes import ClassMatrix

LEAST_COSINE = 0.98
LEAST_CENTRED_COSINE = 0.9
"""Features after a ReLU all point much the same way. So rows must also match the means in how they differ."""


def holds_class_means(network: Network, matrix: ClassMatrix, train: EvaluationSet) -> bool:
    """Whether the matrix's rows point where the mean features of these samples' classes do."""
    columns, means = _class_means(network, matrix, [train])
    rows = functional.normalize(matrix.values(network)[columns])
    means = functional.normalize(means)
    if functional.cosine_similarity(rows, means).min() < LEAST_COSINE:
        return False
    centred = functional.cosine_similarity(rows - rows.mean(dim=0), means - means.mean(dim=0))
    return len(columns) == 1 or bool(centred.min() >= LEAST_CENTRED_COSINE)


def with_fresh_prototypes(network: Network, matrix: ClassMatrix, train: Sequence[EvaluationSet]) -> Network:
    """The network with the prototypes of these samples' classes recomputed from its present features."""
    columns, means = _class_means(network, matrix, train)
    values = matrix.values(network).clone()
    lengths = values[columns].norm(dim=1)
    are_normalised = torch.allclose(lengths, torch.ones_like(lengths), atol=1e-2)
    values[columns] = functional.normalize(means) if are_normalised else means
    return matrix.replaced(network, values)


def compared_features(network: Network, matrix: ClassMatrix, samples: EvaluationSet) -> Tensor:
    """`[sample, feature]`: what the network compares with the matrix's rows."""
    return torch.cat(list(samples.map(network, lambda x, targets: matrix.read_features(network, x)[: len(targets)])))


def _class_means(network: Network, matrix: ClassMatrix, train: Sequence[EvaluationSet]) -> tuple[Tensor, Tensor]:
    """The output columns of the classes that these samples have, and `[class, feature]`."""
    features = torch.cat([compared_features(network, matrix, samples) for samples in train])
    targets = torch.cat([samples.targets for samples in train])
    present = targets.unique()
    means = torch.stack([features[targets == target].mean(dim=0) for target in present])
    return torch.tensor(network.columns, device=present.device)[present], means
