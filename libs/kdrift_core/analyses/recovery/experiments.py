"""The interventions that need the networks of a task's own stage and of a later one. None is fitted to test data."""

from collections.abc import Iterator
from functools import cache
from itertools import chain

import numpy as np
import torch
from torch import Tensor

from kdrift_core.catalog import RecoveryOptions
from kdrift_core.context import Context
from kdrift_core.errors import NotApplicableError
from kdrift_core.evaluation.evaluation_set import EvaluationSet
from kdrift_core.network.edit import interventions
from kdrift_core.network.execute import Network
from kdrift_core.network.inspect.blocks import find_blocks, head_keys
from kdrift_core.network.inspect.buffers import statistics_keys
from kdrift_core.network.inspect.layers import Layer, layers_and_heads
from kdrift_core.network.inspect.outputs import head_input, reduce_layers
from kdrift_core.numerics.probes import alignment, centred_gram, probe
from kdrift_core.numerics.sampling import balanced_sample
from kdrift_core.results.recovery import BlockResets, Intervention, LayerSimilarity

BLOCKS = 5
RESET_SAMPLES = 500
CKA_SAMPLES = 100
STATISTICS_BATCH = 50
STATISTICS_SAMPLES = 1000
EXPECTED_PASSES = 2 * BLOCKS + 8

Outcome = tuple[Intervention, np.ndarray]
"""An intervention, and whether each test sample is predicted correctly under it."""


class Experiments:
    """The two networks, and the changes to the later one that are tried."""

    def __init__(self, context: Context, options: RecoveryOptions) -> None:
        self._context = context
        self._options = options
        self._passes = 0
        self._own = context.network(context.own_stage)
        self._later = context.network(context.stage)
        self._own_layers = layers_and_heads(self._own, context.example_inputs())
        self._later_layers = layers_and_heads(self._later, context.example_inputs())
        self._statistics_keys = [key for keys in statistics_keys(self._later).values() for key in keys]
        self._head_keys = head_keys(self._later, self._later_layers)
        self._classes = context.manifest.tasks[context.task].classes
        self._test = context.whole_test_set(context.stage)

    def with_old_parts(self) -> Iterator[Outcome]:
        """Put back the normalisation statistics of the task's own stage; and, separately, its head."""
        context = self._context
        later = self._later
        old_state = self._own.state
        if self._statistics_keys:
            with_statistics = interventions.with_keys(later, old_state, self._statistics_keys)
            yield "old_statistics", self._correct(with_statistics, self._test)
        targets = context.targets(np.array(self._classes), context.stage).tolist()
        columns = [later.columns[target] for target in targets]
        with_head = interventions.with_old_head(later, old_state, self._head_keys, columns, context.example_inputs())
        yield "old_head", self._correct(with_head, self._test)

    def block_resets(self) -> BlockResets:
        """The accuracy when the first k blocks, or the last k, are taken from the task's own stage."""
        blocks = find_blocks(self._later, self._head_keys, BLOCKS)
        keys = list(blocks.values())
        test = self._context.trial("test", RESET_SAMPLES, self._context.stage, self._options.seed)

        @cache
        def accuracy(start: int, stop: int) -> float:
            reset = interventions.with_keys(self._later, self._own.state, chain(*keys[start:stop]))
            return self._correct(reset, test).mean()

        return {
            "blocks": list(blocks),
            "reset_first": np.array([accuracy(0, block + 1) for block in range(len(keys))]),
            "reset_last": np.array([accuracy(block, len(keys)) for block in reversed(range(len(keys)))]),
        }

    def layer_similarity(self) -> LayerSimilarity:
        """Linear CKA (Kornblith et al., 2019) between the two stages' outputs of each layer, without unused filters."""
        test = self._context.test
        x = test.inputs(balanced_sample(test.labels, CKA_SAMPLES, self._options.seed))
        own = _gram_matrices(self._own, self._own_layers, x)
        later = _gram_matrices(self._later, self._later_layers, x)
        names = [name for name in later if name in own]
        return {"layers": names, "cka": np.array([alignment(own[name], later[name]) for name in names])}

    def fitted_to_training_sample(self) -> Iterator[Outcome]:
        """Re-estimate the normalisation statistics, and fit linear probes (Alain and Bengio, 2016)."""
        seed = self._options.seed
        train = self._context.trial("train", self._options.samples, self._context.stage, seed)
        # The samples may be sorted by class, and batch statistics need batches that mix the classes.
        shuffled = np.random.default_rng(seed).permutation(train.chosen)[:STATISTICS_SAMPLES]
        batches = np.array_split(shuffled, max(len(shuffled) // STATISTICS_BATCH, 1))

        def reestimated(network: Network) -> Network:
            return interventions.reestimated(network, map(train.samples.inputs, batches))

        if self._statistics_keys:
            yield "reestimated_statistics", self._correct(reestimated(self._later), self._test)
        if len(self._classes) < 2:
            raise NotApplicableError("A probe needs a task with two classes or more.")
        if not self._later_layers:
            raise NotApplicableError("The network has no convolution or linear layer to probe.")
        randomised = reestimated(interventions.randomised(self._own, seed))
        yield "probe_before", self._probe(self._own, self._own_layers, train)
        yield "probe_random", self._probe(randomised, self._own_layers, train)
        yield "probe", self._probe(self._later, self._later_layers, train)

    def _probe(self, network: Network, layers: list[Layer], train: EvaluationSet) -> np.ndarray:
        self._count_pass()
        train_features = _head_inputs(network, layers, train)
        test_features = _head_inputs(network, layers, self._test)
        return (probe(train_features, train.targets, test_features) == self._test.targets).cpu().numpy()

    def _correct(self, network: Network, samples: EvaluationSet) -> np.ndarray:
        self._count_pass()
        return samples.correct(network)

    def _count_pass(self) -> None:
        self._passes += 1
        self._context.progress(self._passes / EXPECTED_PASSES)


def _head_inputs(network: Network, layers: list[Layer], samples: EvaluationSet) -> Tensor:
    batches = samples.map(network, lambda x, targets: head_input(network, layers, x)[: len(targets)])
    return torch.cat(list(batches))


def _gram_matrices(network: Network, layers: list[Layer], x: Tensor) -> dict[str, Tensor]:
    hidden = [layer for layer in layers if not layer.is_head and layer.used.any()]
    grams = reduce_layers(
        network, hidden, x, lambda outputs: centred_gram(outputs.transpose(0, 1).flatten(1)), used_only=True
    )
    return {layer.name: gram for layer, gram in zip(hidden, grams, strict=True)}
