"""The multilayer perceptron of the permuted and rotated MNIST benchmarks."""

from kdrift_train.networks.multihead import NetworkSpec
from kdrift_train.networks.sequential import LayerSpec, SequentialNetwork


def mlp(spec: NetworkSpec) -> SequentialNetwork:
    """Two hidden layers of `width` units."""
    return SequentialNetwork(spec, [LayerSpec(name, spec.width, dropout=spec.dropout) for name in ("fc1", "fc2")])
