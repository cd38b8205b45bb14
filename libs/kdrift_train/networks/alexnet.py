"""The small AlexNet of Serra et al. (2018), which DSN and WSN use too."""

from kdrift_train.networks.multihead import NetworkSpec
from kdrift_train.networks.sequential import LayerSpec, SequentialNetwork


def alexnet(spec: NetworkSpec) -> SequentialNetwork:
    """At width 64, it has convolutions of 64, 128 and 256 filters, and two linear layers of 2,048 units."""
    width = spec.width
    early_dropout = 0.4 * spec.dropout
    return SequentialNetwork(
        spec,
        [
            LayerSpec("conv1", width, kernel=spec.side // 8, pool="2x2", dropout=early_dropout),
            LayerSpec("conv2", 2 * width, kernel=spec.side // 10, pool="2x2", dropout=early_dropout),
            LayerSpec("conv3", 4 * width, kernel=2, pool="2x2", dropout=spec.dropout),
            LayerSpec("fc1", 32 * width, dropout=spec.dropout),
            LayerSpec("fc2", 32 * width, dropout=spec.dropout),
        ],
    )
