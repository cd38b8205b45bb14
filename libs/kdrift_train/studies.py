"""What `kdrift demo` trains: three quick runs by default, or a case study of the KnowledgeDrift paper."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

TITLES = {"sgd": "SGD", "agem": "A-GEM", "er-ring": "ER ring buffer"}


@dataclass(frozen=True)
class Study:
    """The methods to train on a benchmark. Each maps to the options that override the benchmark's default preset."""

    title: str
    methods: Mapping[str, Mapping[str, Any]]
    seeds: int = 1


FIRST_LOOK = "split-mnist-5k"
STUDIES = {
    FIRST_LOOK: Study("Split MNIST", {"sgd": {}, "agem": {}, "er-ring": {}}),
    "split-mnist": Study("Split MNIST", {"sgd": {}}),
    "split-cifar100": Study("Split CIFAR-100", {"agem": {}}),
    # The KnowledgeDrift paper gives no learning rates, so these are the ones that A-GEM's authors used.
    "split-cifar10": Study("Split CIFAR-10", {"sgd": {"learning_rate": 0.01}, "agem": {}, "er-ring": {}}, seeds=3),
}
"""The key of a study is the name of its benchmark."""
