"""The two-layer ConvNet."""

from kdrift_train.networks.chain import Chain, Link
from kdrift_train.networks.multihead import Blueprint


def convnet(plan: Blueprint) -> Chain:
    """Two strided convolutions, of `width` and twice `width` filters, and the maximum of each map."""
    first = Link("conv1", plan.width, kernel=5, stride=2)
    return Chain(plan, [first, Link("conv2", 2 * plan.width, kernel=5, stride=2, pool="all", dropout=plan.dropout)])
