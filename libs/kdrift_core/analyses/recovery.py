"""What kind of forgetting it is: intervene, then measure test accuracy. Only the training sample is fitted to."""

from collections.abc import Iterator
from itertools import count

import numpy as np
import torch
from torch import Tensor

from kdrift_core.catalog import RecoveryOptions
from kdrift_core.causes import INTERVENTIONS, decide, features_lost
from kdrift_core.context import Context
from kdrift_core.errors import NotApplicableError
from kdrift_core.network import interventions
from kdrift_core.network.buffers import statistics_keys
from kdrift_core.network.execute import Network
from kdrift_core.network.layers import Layer, layers_and_heads
from kdrift_core.network.outputs import reduce_layers
from kdrift_core.numerics.intervals import paired, wilson
from kdrift_core.numerics.probes import alignment, centred_gram, probe
from kdrift_core.results import Result
from kdrift_core.sampling import balanced_sample
from kdrift_core.trial import Trial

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
        for name, outcomes in _intervene(context, options, depth):
            correct[name] = outcomes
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


def _intervene(context: Context, options: RecoveryOptions, depth: Result) -> Iterator[tuple[str, np.ndarray]]:
    """Each intervention's outcome on each test sample, those without training data first. It also fills `depth`."""
    own, later, x = context.network(context.own_stage), context.network(context.stage), context.probe()
    test, passes = context.trial("test", context.test.size, context.stage), count(1)

    def outcomes(network: Network, trial: Trial = test) -> np.ndarray:
        context.progress(next(passes) / PASSES)
        return trial.correct(network)

    own_layers, layers = layers_and_heads(own, x), layers_and_heads(later, x)
    statistics = [key for keys in statistics_keys(later).values() for key in keys]
    if statistics:
        yield "old_statistics", outcomes(interventions.with_keys(later, own.state, statistics))
    head, classes = interventions.head_keys(later, layers), context.manifest.tasks[context.task].classes
    columns = [later.columns[place] for place in context.targets(np.array(classes), context.stage).tolist()]
    yield "old_head", outcomes(interventions.with_old_head(later, own.state, head, columns, x))

    blocks = interventions.blocks(later, head, BLOCKS)
    keys = list(blocks.values())
    resets, few = {}, context.trial("test", RESET_SAMPLES, context.stage, options.seed)
    for first, last in [*((0, k + 1) for k in range(len(keys))), *((k, len(keys)) for k in range(1, len(keys)))]:
        reset = interventions.with_keys(later, own.state, (key for block in keys[first:last] for key in block))
        resets[first, last] = outcomes(reset, few).mean()
    depth["blocks"] = list(blocks)
    depth["reset_first"] = np.array([resets[0, k + 1] for k in range(len(keys))])
    depth["reset_last"] = np.array([resets[len(keys) - k - 1, len(keys)] for k in range(len(keys))])
    depth |= _alignments(context, own, own_layers, later, layers, options.seed)

    train = context.trial("train", options.samples, context.stage, options.seed)
    # Batch statistics need batches that mix the classes.
    mixed = np.random.default_rng(options.seed).permutation(train.chosen)[:STATISTICS_SAMPLES]
    parts = np.array_split(mixed, max(len(mixed) // STATISTICS_BATCH, 1))
    if statistics:
        yield "reestimated_statistics", outcomes(interventions.reestimated(later, map(train.samples.inputs, parts)))
    if len(classes) < 2:
        raise NotApplicableError("A probe needs a task with two classes or more.")
    if not layers:
        raise NotApplicableError("The network has no convolution or linear layer to probe.")
    random = interventions.reestimated(interventions.randomised(own, options.seed), map(train.samples.inputs, parts))
    for name, network, found in (
        ("probe_before", own, own_layers),
        ("probe_random", random, own_layers),
        ("probe", later, layers),
    ):
        context.progress(next(passes) / PASSES)
        features = (_features(trial, network, found) for trial in (train, test))
        yield name, (probe(next(features), train.targets, next(features)) == test.targets).cpu().numpy()


def _features(trial: Trial, network: Network, layers: list[Layer]) -> Tensor:
    return torch.cat(list(trial.map(network, lambda x, y: interventions.head_input(network, layers, x)[: len(y)])))


def _alignments(
    context: Context, own: Network, own_layers: list[Layer], later: Network, layers: list[Layer], seed: int
) -> Result:
    """Linear CKA between the two stages' outputs of each layer that both have, without its unused filters."""
    x = context.test.inputs(balanced_sample(context.test.labels, CKA_SAMPLES, seed))

    def grams(network: Network, found: list[Layer]) -> dict[str, Tensor]:
        found = [layer for layer in found if not layer.is_head and layer.used.any()]
        values = reduce_layers(
            network, found, x, lambda outputs: centred_gram(outputs.transpose(0, 1).flatten(1)), used_only=True
        )
        return dict(zip((layer.name for layer in found), values, strict=True))

    first, second = grams(own, own_layers), grams(later, layers)
    names = [name for name in second if name in first]
    return {"layers": names, "cka": np.array([alignment(first[name], second[name]) for name in names])}
