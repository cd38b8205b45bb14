"""The perceptron of the MNIST benchmarks."""

from kdrift_train.networks.chain import Chain, Link
from kdrift_train.networks.multihead import Blueprint


def mlp(plan: Blueprint) -> Chain:
    """Two hidden layers of `width` units."""
    return Chain(plan, [Link(name, plan.width, dropout=plan.dropout) for name in ("fc1", "fc2")])
