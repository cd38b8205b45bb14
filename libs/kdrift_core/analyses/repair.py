"""The last stage with some filters restored from earlier stages, chosen on training samples for all tasks at once."""

import math
from collections.abc import Sequence
from typing import cast

import numpy as np
from torch import Tensor

from kdrift_core.catalog import RepairOptions
from kdrift_core.context import Context
from kdrift_core.errors import NotApplicableError
from kdrift_core.evaluation.evaluation_set import EvaluationSet
from kdrift_core.evaluation.search import TaskObjective, proposal_count, proposals
from kdrift_core.network.edit.restore import restore_filters
from kdrift_core.network.execute import Network, State
from kdrift_core.network.inspect.layer_filters import LayerFilters, find_layer_filters
from kdrift_core.network.inspect.layers import layers_and_heads
from kdrift_core.numerics.intervals import Z_95
from kdrift_core.numerics.sampling import balanced_sample
from kdrift_core.recording.model.weights import dump_tensors
from kdrift_core.results.filters import describe_filters
from kdrift_core.results.repair import CHECKPOINT, Repair, head_key

VALIDATION_SAMPLES = 250
SHARES = (0.125, 0.25, 0.5, 1)
"""The numbers of filters that are tried, as shares of the largest number that the options allow."""

Outcomes = list[np.ndarray]
"""For each task, whether each of its samples is predicted correctly."""


def compute(context: Context, options: RepairOptions) -> Repair:
    """One part of the training sample ranks the filters, and another decides how many to restore.

    The test sets are used only to report the outcome.
    """
    manifest = context.manifest
    last = len(manifest.stages) - 1
    tasks = [context.on_task(task) for task in manifest.tasks_so_far(last)]
    source_stages = [end for end in manifest.task_ends if end < last and not manifest.stages[end].diverged]
    if not source_stages:
        raise NotApplicableError("There is no earlier task to take filters from.")
    sources = [context.run.state_dict(stage) for stage in source_stages]
    networks = [task.network(last) for task in tasks]
    ranking_sets, validation_sets = zip(*(_split_training_sample(task, options, last) for task in tasks), strict=True)
    objectives = [
        TaskObjective(network, _restorable_filters(task, network), samples)
        for task, network, samples in zip(tasks, networks, ranking_sets, strict=True)
    ]
    by_layer = {entry.layer.name: entry for objective in objectives for entry in objective.layer_filters}
    layer_filters = list(by_layer.values())
    if not layer_filters:
        raise NotApplicableError("The network has no filters that can be restored one by one.")

    def outcomes(sample_sets: Sequence[EvaluationSet], chosen: np.ndarray) -> Outcomes:
        changed = (
            network.with_state(restore_filters(network.state, layer_filters, sources, chosen)) for network in networks
        )
        return [samples.correct(network) for samples, network in zip(sample_sets, changed, strict=True)]

    nothing = np.full(sum(entry.layer.filters for entry in layer_filters), -1)
    counts = sorted({math.ceil(share * options.share * len(nothing)) for share in SHARES})
    choices = [nothing]
    validated = [outcomes(validation_sets, nothing)]
    for _, proposal in proposals(objectives, layer_filters, sources, counts, options.seed):
        context.progress(len(choices) / (proposal_count(counts) + 2))
        if not any(np.array_equal(proposal, tried) for tried in choices):
            choices.append(proposal)
            validated.append(outcomes(validation_sets, proposal))
    best = int(np.argmax([_accuracies(each).mean() for each in validated]))
    chosen = choices[best] if _gains_beyond_noise(validated[best], validated[0]) else nothing
    helps = bool((chosen >= 0).any())

    test_sets = [task.whole_test_set(last) for task in tasks]
    before = _accuracies(outcomes(test_sets, nothing))
    repair: Repair = {
        "helps": helps,
        "source": np.where(chosen >= 0, np.array(source_stages)[chosen], -1),
        "before": before,
        "after": _accuracies(outcomes(test_sets, chosen)) if helps else before,
        "counts": np.array([(tried >= 0).sum() for tried in choices]),
        "train_accuracy": np.array([_accuracies(each) for each in validated]),
        **describe_filters({name: entry.layer.filters for name, entry in by_layer.items()}),
    }
    files = _files(context, layer_filters, sources, chosen) if helps else {}
    return cast(Repair, {**repair, **files})


def _split_training_sample(task: Context, options: RepairOptions, stage: int) -> tuple[EvaluationSet, EvaluationSet]:
    """Two disjoint class-balanced parts, for ranking and for validation. A single sample serves as both."""
    whole = task.trial("train", options.train_samples + VALIDATION_SAMPLES, stage, options.seed)
    labels = whole.samples.labels[whole.chosen]
    size = max(min(options.train_samples, len(labels) // 2), 1)
    ranking_rows = balanced_sample(labels, size, options.seed)
    validation_rows = np.setdiff1d(np.arange(len(labels)), ranking_rows) if len(labels) > 1 else ranking_rows
    return whole.part(ranking_rows), whole.part(validation_rows)


def _restorable_filters(task: Context, network: Network) -> list[LayerFilters]:
    """The rows of a head count as filters here. A `task_head` is left out, since each task's own is saved whole."""
    head = task.manifest.task_head

    def is_in_task_head(entry: LayerFilters) -> bool:
        return bool(head) and any(key.startswith(f"{head}.") for key in entry.key_axes)

    layer_filters = find_layer_filters(network, layers_and_heads(network, task.example_inputs()))
    return [entry for entry in layer_filters if entry.key_axes and not is_in_task_head(entry)]


def _accuracies(outcomes: Outcomes) -> np.ndarray:
    return np.array([correct.mean() for correct in outcomes])


def _gains_beyond_noise(after: Outcomes, before: Outcomes) -> bool:
    """Whether the mean accuracy over tasks has risen by more than its paired 95% margin of error."""
    # One made-up gain and one made-up loss keep the variance above zero when there are few samples.
    changes = [np.append(new.astype(float) - old, [1, -1]) for new, old in zip(after, before, strict=True)]
    gain = sum(change.mean() for change in changes)
    standard_error = np.sqrt(sum(change.var() / len(change) for change in changes))
    return bool(gain > Z_95 * standard_error)


def _files(
    context: Context, layer_filters: list[LayerFilters], sources: list[dict[str, Tensor]], chosen: np.ndarray
) -> dict[str, np.ndarray]:
    """As safetensors files: the repaired state dict under the user's keys and types, and each task's `task_head`."""
    manifest = context.manifest
    last = len(manifest.stages) - 1
    state = context.run.state_dict(last)
    state |= restore_filters(state, layer_filters, sources, chosen)
    state |= {alias: state[key] for alias, key in manifest.stages[last].ties.items()}
    states: dict[str, State] = {CHECKPOINT: state}
    if manifest.task_head:
        prefix = f"{manifest.task_head}."
        for task, end in enumerate(manifest.task_ends):
            head = context.run.state_dict(end, prefix=prefix)
            states[head_key(task)] = {key.removeprefix(prefix): value for key, value in head.items()}
    return {name: np.frombuffer(dump_tensors(tensors), dtype=np.uint8) for name, tensors in states.items()}
