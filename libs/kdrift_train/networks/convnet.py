"""The two-layer ConvNet."""

from kdrift_train.networks.multihead import NetworkSpec
from kdrift_train.networks.sequential import LayerSpec, SequentialNetwork


def convnet(spec: NetworkSpec) -> SequentialNetwork:
    """Two strided convolutions, of `width` and twice `width` filters, followed by global max pooling."""
    first = LayerSpec("conv1", spec.width, kernel=5, stride=2)
    second = LayerSpec("conv2", 2 * spec.width, kernel=5, stride=2, pool="global", dropout=spec.dropout)
    return SequentialNetwork(spec, [first, second])
