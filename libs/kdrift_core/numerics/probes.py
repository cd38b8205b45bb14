"""Measures what a layer's features still hold, by a linear probe and by centred kernel alignment (CKA)."""

import torch
from torch import Tensor
from torch.nn import functional

PENALTY = 1e-3
"""The strength of the probe's L2 penalty."""
ITERATIONS = 100


def probe(train: Tensor, labels: Tensor, test: Tensor) -> Tensor:
    """Fit a linear probe (Alain and Bengio, 2016) to `train[sample, feature]`, and predict the labels of `test`.

    The probe is a logistic regression on standardised features.
    """
    classes, targets = labels.unique(return_inverse=True)
    train = train.double().nan_to_num(0, 0, 0)
    sd, mean = torch.std_mean(train, dim=0, correction=0)
    # A nearly constant feature is set to zero, since standardising it would magnify rounding errors.
    sd = torch.where(sd > 1e-5 * train.abs().max(), sd, torch.inf)
    train = (train - mean) / sd
    test = (test.double() - mean) / sd
    weight = train.new_zeros(len(classes), train.shape[1]).requires_grad_()
    bias = train.new_zeros(len(classes)).requires_grad_()
    optimizer = torch.optim.LBFGS([weight, bias], max_iter=ITERATIONS, line_search_fn="strong_wolfe")

    def objective() -> Tensor:
        optimizer.zero_grad()
        loss = functional.cross_entropy(functional.linear(train, weight, bias), targets)
        loss = loss + PENALTY / 2 * weight.square().sum()
        loss.backward()
        return loss

    optimizer.step(objective)
    return classes[functional.linear(test, weight, bias).argmax(dim=1)]


def centred_gram(outputs: Tensor) -> Tensor:
    """`[sample, sample]`: the inner products of `outputs[sample, feature]`, after subtracting each feature's mean."""
    centred = outputs - outputs.mean(dim=0)
    return (centred @ centred.T).double()


def alignment(first: Tensor, second: Tensor) -> float:
    """Linear CKA (Kornblith et al., 2019): the cosine between two centred Gram matrices.

    It is 1 if the two sets of features differ only by a rotation and a scale.
    """
    return float((first * second).sum() / (first.norm() * second.norm()))
