"""What kind of forgetting it is: intervene, then measure test accuracy. Only the training sample is fitted to."""

from collections.abc import Iterator
from functools import cache
from itertools import chain, count

import numpy as np
import torch
from torch import Tensor

from kdrift_core.catalog import RecoveryOptions
from kdrift_core.context import Context
from kdrift_core.errors import NotApplicableError
from kdrift_core.evaluation.evaluation_set import EvaluationSet
from kdrift_core.findings.causes import INTERVENTIONS, decide, features_lost
from kdrift_core.network.edit import interventions
from kdrift_core.network.execute import Network
from kdrift_core.network.inspect.buffers import statistics_keys
from kdrift_core.network.inspect.layers import Layer, layers_and_heads
from kdrift_core.network.inspect.outputs import reduce_layers
from kdrift_core.numerics.intervals import paired, wilson
from kdrift_core.numerics.probes import alignment, centred_gram, probe
from kdrift_core.numerics.sampling import balanced_sample
from kdrift_core.results import Result

BLOCKS = 5
RESET_SAMPLES = 500
CKA_SAMPLES = 100
STATISTICS_BATCH, STATISTICS_SAMPLES = 50, 1000
PASSES = 2 * BLOCKS + 8


def compute(context: Context, options: RecoveryOptions) -> Result:
    """The interventions that need no graph come from the predictions, so every run gets a verdict."""
    before, after = (context.need("predictions", stage) for stage in (context.own_stage, context.stage))
    if before["diverged"] or after["diverged"]:
        raise NotApplicableError("Training had diverged, so there is nothing to intervene on.")
    label, notes = before["label"], []
    correct = {"before": before["predicted"] == label, "after": after["predicted"] == label}
    if context.manifest.scenario == "class":
        correct["given_task_before"] = before["predicted_given_task"] == label
        correct["given_task"] = after["predicted_given_task"] == label
    depth: Result = {
        "blocks": [],
        "reset_first": np.zeros(0),
        "reset_last": np.zeros(0),
        "layers": [],
        "cka": np.zeros(0),
    }
    try:
        # Each step's results are kept as they come, since a later one may not apply.
        experiments = _Experiments(context, options)
        correct.update(experiments.put_back())
        depth |= experiments.resets()
        depth |= experiments.alignments()
        correct.update(experiments.fitted())
    except NotApplicableError as error:
        notes.append(str(error))

    chance, names = np.bincount(label).max() / len(label), [name for name in INTERVENTIONS if name in correct]
    return {
        "cause": decide(correct, chance),
        **{name: float(correct[name].mean()) if name in correct else np.nan for name in INTERVENTIONS},
        "features_lost": features_lost(correct),
        "chance": float(chance),
        "interventions": names,
        "accuracy": np.array([correct[name].mean() for name in names]),
        "interval": np.array([wilson(correct[name]) for name in names]),
        "gain_interval": np.array([paired(correct[name], correct["after"]) for name in names]),
        **depth,
        "notes": notes,
    }


class _Experiments:
    """On a task's own stage and a later one. An intervention gives its name and its outcome on each test sample."""

    def __init__(self, context: Context, options: RecoveryOptions) -> None:
        self.context, self.options, self.passes = context, options, count(1)
        self.own, self.later = context.network(context.own_stage), context.network(context.stage)
        self.own_layers, self.layers = (layers_and_heads(each, context.probe()) for each in (self.own, self.later))
        self.statistics = [key for keys in statistics_keys(self.later).values() for key in keys]
        self.head = interventions.head_keys(self.later, self.layers)
        self.classes = context.manifest.tasks[context.task].classes
        self.test = context.trial("test", context.test.size, context.stage)

    def put_back(self) -> Iterator[tuple[str, np.ndarray]]:
        """The interventions that take a part from the own stage."""
        context, later, old = self.context, self.later, self.own.state
        if self.statistics:
            yield "old_statistics", self._outcomes(interventions.with_keys(later, old, self.statistics), self.test)
        columns = [later.columns[place] for place in context.targets(np.array(self.classes), context.stage).tolist()]
        with_head = interventions.with_old_head(later, old, self.head, columns, context.probe())
        yield "old_head", self._outcomes(with_head, self.test)

    def resets(self) -> Result:
        """The accuracy with the first, or the last, k blocks taken from the own stage."""
        blocks = interventions.blocks(self.later, self.head, BLOCKS)
        keys, few = (
            list(blocks.values()),
            self.context.trial("test", RESET_SAMPLES, self.context.stage, self.options.seed),
        )

        @cache
        def accuracy(first: int, last: int) -> float:
            reset = interventions.with_keys(self.later, self.own.state, chain(*keys[first:last]))
            return self._outcomes(reset, few).mean()

        return {
            "blocks": list(blocks),
            "reset_first": np.array([accuracy(0, k + 1) for k in range(len(keys))]),
            "reset_last": np.array([accuracy(k, len(keys)) for k in reversed(range(len(keys)))]),
        }

    def alignments(self) -> Result:
        """Linear CKA between the two stages' outputs of each layer that both have, without its unused filters."""
        test = self.context.test
        x = test.inputs(balanced_sample(test.labels, CKA_SAMPLES, self.options.seed))
        first, second = _grams(self.own, self.own_layers, x), _grams(self.later, self.layers, x)
        names = [name for name in second if name in first]
        return {"layers": names, "cka": np.array([alignment(first[name], second[name]) for name in names])}

    def fitted(self) -> Iterator[tuple[str, np.ndarray]]:
        """The interventions that need the training sample."""
        context, seed, test = self.context, self.options.seed, self.test
        train = context.trial("train", self.options.samples, context.stage, seed)
        # Batch statistics need batches that mix the classes.
        mixed = np.random.default_rng(seed).permutation(train.chosen)[:STATISTICS_SAMPLES]
        parts = np.array_split(mixed, max(len(mixed) // STATISTICS_BATCH, 1))

        def reestimated(network: Network) -> Network:
            return interventions.reestimated(network, map(train.samples.inputs, parts))

        if self.statistics:
            yield "reestimated_statistics", self._outcomes(reestimated(self.later), test)
        if len(self.classes) < 2:
            raise NotApplicableError("A probe needs a task with two classes or more.")
        if not self.layers:
            raise NotApplicableError("The network has no convolution or linear layer to probe.")
        for name, network, layers in (
            ("probe_before", self.own, self.own_layers),
            ("probe_random", reestimated(interventions.randomised(self.own, seed)), self.own_layers),
            ("probe", self.later, self.layers),
        ):
            context.progress(next(self.passes) / PASSES)
            seen, unseen = (_features(trial, network, layers) for trial in (train, test))
            yield name, (probe(seen, train.targets, unseen) == test.targets).cpu().numpy()

    def _outcomes(self, network: Network, trial: EvaluationSet) -> np.ndarray:
        self.context.progress(next(self.passes) / PASSES)
        return trial.correct(network)


def _features(trial: EvaluationSet, network: Network, layers: list[Layer]) -> Tensor:
    return torch.cat(list(trial.map(network, lambda x, y: interventions.head_input(network, layers, x)[: len(y)])))


def _grams(network: Network, layers: list[Layer], x: Tensor) -> dict[str, Tensor]:
    layers = [layer for layer in layers if not layer.is_head and layer.used.any()]
    values = reduce_layers(
        network, layers, x, lambda outputs: centred_gram(outputs.transpose(0, 1).flatten(1)), used_only=True
    )
    return dict(zip((layer.name for layer in layers), values, strict=True))
