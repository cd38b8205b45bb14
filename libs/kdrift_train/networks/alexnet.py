"""The small AlexNet of Serra et al. (2018), which DSN and WSN use too."""

from kdrift_train.networks.chain import Chain, Link
from kdrift_train.networks.multihead import Blueprint


def alexnet(plan: Blueprint) -> Chain:
    """At width 64: convolutions of 64, 128 and 256 filters, and two layers of 2,048 units."""
    width, early, late = plan.width, 0.4 * plan.dropout, plan.dropout
    return Chain(
        plan,
        [
            Link("conv1", width, kernel=plan.side // 8, pool="half", dropout=early),
            Link("conv2", 2 * width, kernel=plan.side // 10, pool="half", dropout=early),
            Link("conv3", 4 * width, kernel=2, pool="half", dropout=late),
            Link("fc1", 32 * width, dropout=late),
            Link("fc2", 32 * width, dropout=late),
        ],
    )
