"""A last stage with some filters taken back from earlier ones, chosen on training samples for all tasks at once."""

import math
from collections.abc import Sequence

import numpy as np
from torch import Tensor

from kdrift_core.catalog import RepairOptions
from kdrift_core.context import Context
from kdrift_core.errors import NotApplicableError
from kdrift_core.evaluation.evaluation_set import EvaluationSet
from kdrift_core.evaluation.search import TaskObjective, proposal_count, proposals
from kdrift_core.network.edit.layer_filters import LayerFilters, State, find_layer_filters, restored
from kdrift_core.network.execute import Network
from kdrift_core.network.inspect.layers import layers_and_heads
from kdrift_core.numerics.intervals import Z
from kdrift_core.numerics.sampling import balanced_sample
from kdrift_core.recording.weights import dump_tensors
from kdrift_core.results import Result
from kdrift_core.results.filters import describe_filters

JUDGING_SAMPLES = 250
SHARES = (0.125, 0.25, 0.5, 1)
"""The counts that are tried, as shares of the largest."""


def compute(context: Context, options: RepairOptions) -> Result:
    """Some training samples rank the filters, and others say how many to restore. Test data only reports."""
    manifest, last = context.manifest, len(context.manifest.stages) - 1
    tasks = [context.on_task(task) for task in manifest.tasks_so_far(last)]
    stages = [end for end in manifest.task_ends if end < last and not manifest.stages[end].diverged]
    if not stages:
        raise NotApplicableError("There is no earlier task to take filters from.")
    sources, networks = [context.run.state_dict(stage) for stage in stages], [task.network(last) for task in tasks]
    ranking, judging = zip(*(_halves(task, options, last) for task in tasks), strict=True)
    goals = [
        TaskObjective(network, _units(task, network), trial)
        for task, network, trial in zip(tasks, networks, ranking, strict=True)
    ]
    units = list({entry.layer.name: entry for goal in goals for entry in goal.units}.values())
    if not units:
        raise NotApplicableError("The network has no filters that can be restored one by one.")

    def outcomes(trials: Sequence[EvaluationSet], chosen: np.ndarray) -> list[np.ndarray]:
        changed = (network.with_state(restored(network.state, units, sources, chosen)) for network in networks)
        return [trial.correct(network) for trial, network in zip(trials, changed, strict=True)]

    nothing = np.full(sum(entry.layer.filters for entry in units), -1)
    counts = sorted({math.ceil(share * options.share * len(nothing)) for share in SHARES})
    rounds = [(nothing, outcomes(judging, nothing))]
    for _, chosen in proposals(goals, units, sources, counts, options.seed):
        context.progress(len(rounds) / (proposal_count(counts) + 2))
        if not any(np.array_equal(chosen, tried) for tried, _ in rounds):
            rounds.append((chosen, outcomes(judging, chosen)))
    best = int(np.argmax([_means(found).mean() for _, found in rounds]))
    chosen = rounds[best][0] if _beyond_noise(rounds[best][1], rounds[0][1]) else nothing

    tests = [task.trial("test", task.test.size, last) for task in tasks]
    before = _means(outcomes(tests, nothing))
    return {
        "helps": bool((chosen >= 0).any()),
        "source": np.where(chosen >= 0, np.array(stages)[chosen], -1),
        "before": before,
        "after": _means(outcomes(tests, chosen)) if (chosen >= 0).any() else before,
        "counts": np.array([(chosen >= 0).sum() for chosen, _ in rounds]),
        "train_accuracy": np.array([_means(found) for _, found in rounds]),
        **_files(context, units, sources, chosen),
        **describe_filters({entry.layer.name: entry.layer.filters for entry in units}),
    }


def _halves(task: Context, options: RepairOptions, stage: int) -> tuple[EvaluationSet, EvaluationSet]:
    """Two disjoint class-balanced parts of the training sample."""
    whole = task.trial("train", options.train_samples + JUDGING_SAMPLES, stage, options.seed)
    size = max(min(options.train_samples, len(whole.chosen) // 2), 1)
    first = np.isin(
        np.arange(len(whole.chosen)), balanced_sample(whole.samples.labels[whole.chosen], size, options.seed)
    )
    return whole.part(np.flatnonzero(first)), whole.part(np.flatnonzero(~first if len(first) > 1 else first))


def _units(task: Context, network: Network) -> list[LayerFilters]:
    """The rows of a head count as units here, unless each task has a head of its own to be written beside the file."""
    head = task.manifest.task_head
    units = find_layer_filters(network, layers_and_heads(network, task.probe()))
    return [u for u in units if u.slices and not (head and any(key.startswith(f"{head}.") for key in u.slices))]


def _means(outcomes: list[np.ndarray]) -> np.ndarray:
    return np.array([correct.mean() for correct in outcomes])


def _beyond_noise(after: list[np.ndarray], before: list[np.ndarray]) -> bool:
    """Whether the mean over tasks has risen by more than its paired 95% margin."""
    # One more change each way keeps the margin open where there are few samples.
    changes = [np.append(a.astype(float) - b, [1, -1]) for a, b in zip(after, before, strict=True)]
    return bool(sum(c.mean() for c in changes) > Z * np.sqrt(sum(c.var() / len(c) for c in changes)))


def _files(context: Context, units: list[LayerFilters], sources: list[dict[str, Tensor]], chosen: np.ndarray) -> Result:
    """The state dict under the user's keys and types, and with `task_head` each task's head, as safetensors files."""
    manifest, last = context.manifest, len(context.manifest.stages) - 1
    state = context.run.state_dict(last)
    state |= restored(state, units, sources, chosen)
    state |= {alias: state[key] for alias, key in manifest.stages[last].ties.items()}
    files: dict[str, State] = {"checkpoint": state} if (chosen >= 0).any() else {}
    for task, end in enumerate(manifest.task_ends if files and manifest.task_head else []):
        head = context.run.state_dict(end, prefix=f"{manifest.task_head}.")
        files[f"head.{task}"] = {key.removeprefix(f"{manifest.task_head}."): value for key, value in head.items()}
    return {name: np.frombuffer(dump_tensors(tensors), dtype=np.uint8) for name, tensors in files.items()}
