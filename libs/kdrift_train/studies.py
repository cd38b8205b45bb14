"""What `kdrift demo` trains: a first look, and the three case studies of the KnowledgeDrift paper."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

TITLES = {"sgd": "SGD", "agem": "A-GEM", "er-ring": "ER ring buffer"}


@dataclass(frozen=True)
class Study:
    """Methods on a benchmark, each with the options in which it differs from the benchmark's default preset."""

    title: str
    methods: Mapping[str, Mapping[str, Any]]
    seeds: int = 1


FIRST_LOOK = "split-mnist-5k"
STUDIES = {
    FIRST_LOOK: Study("Split MNIST", {"sgd": {}, "agem": {}, "er-ring": {}}),
    "split-mnist": Study("Split MNIST", {"sgd": {}}),
    "split-cifar100": Study("Split CIFAR-100", {"agem": {}}),
    # The rates are those of A-GEM's authors: the paper gives none.
    "split-cifar10": Study("Split CIFAR-10", {"sgd": {"learning_rate": 0.01}, "agem": {}, "er-ring": {}}, seeds=3),
}
"""By benchmark."""
