"""The check of blame: restore the filters that each ranking puts first, and measure what comes back."""

from contextlib import suppress

import numpy as np
import torch

from kdrift_core.catalog import BlameOptions
from kdrift_core.context import Context
from kdrift_core.errors import MissingExtraError, NotApplicableError
from kdrift_core.evaluation.search import TaskObjective, best_units, proposal_count, proposals
from kdrift_core.network.edit.layer_filters import LayerFilters, State, by_unit, restored
from kdrift_core.network.execute import Network
from kdrift_core.results import Result
from kdrift_core.results.filters import align_filters

FRACTIONS = (0, 0.01, 0.02, 0.05, 0.1)
RANKINGS = ("reranked", "blame", "weight_change", "saliency", "information", "chance")
ON_EVERY_TASK = RANKINGS[:2]

Choices = dict[str, list[np.ndarray]]
"""For each ranking and fraction, `chosen[filter]`: 0 to restore it, and -1 to keep it."""


def restoration_curves(
    context: Context,
    options: BlameOptions,
    goal: TaskObjective,
    source: State,
    start: Network,
    blame: np.ndarray,
    defined: np.ndarray,
    axis: Result,
) -> Result:
    """`blame[filter]` counts where `defined[filter]`. `start` is the later network with the weights of `source`."""
    units, later = goal.units, goal.network
    scores = {"blame": blame, "weight_change": _weight_change(units, start, later)} | _paper_scores(context, axis)
    scores["chance"] = np.random.default_rng(options.seed).random(len(blame))
    restorable = defined & np.array([bool(u.slices) for u in units])[axis["filter_layer"]]
    counts = np.ceil(np.array(FRACTIONS) * restorable.sum() - 1e-9).astype(np.int64)
    choices: Choices = {}
    for name, score in scores.items():
        places = np.argsort(np.argsort(np.where(restorable, -score, np.nan), kind="stable"))
        choices[name] = [np.where(restorable & (places < count), 0, -1) for count in counts]
    prior = np.where(restorable, blame, 0)
    choices["reranked"] = _reranked(context, goal, source, prior, counts.tolist(), options.seed)
    return {
        "rankings": list(RANKINGS),
        "fractions": np.array(FRACTIONS, dtype=np.float64),
        "counts": counts,
        "reranked": np.array(choices["reranked"]) >= 0,
        "restoration": _restoration(context, options, units, source, choices),
    }


def _reranked(
    context: Context, goal: TaskObjective, source: State, blame: np.ndarray, counts: list[int], seed: int
) -> list[np.ndarray]:
    """For each count, the choice of at most that many with the best training accuracy: by blame, or by the search."""
    judged: dict[bytes, float] = {}

    def accuracy(chosen: np.ndarray) -> float:
        if chosen.tobytes() not in judged:
            changed = goal.network.with_state(restored(goal.network.state, goal.units, [source], chosen))
            judged[chosen.tobytes()] = goal.train.correct(changed).mean()
        return judged[chosen.tobytes()]

    found = [(count, best_units(blame[None], count)) for count in counts]
    sizes = sorted(set(counts) - {0})
    for index, proposal in enumerate(proposals([goal], goal.units, [source], sizes, seed, blame[None])):
        context.progress(0.2 + 0.45 * index / proposal_count(sizes))
        found.append(proposal)
    return [max((chosen for size, chosen in reversed(found) if size <= count), key=accuracy) for count in counts]


def _weight_change(units: list[LayerFilters], start: Network, later: Network) -> np.ndarray:
    squares = []
    for entry in units:
        parts = [by_unit((later.fixed[s] - start.fixed[s]).square(), axis).cpu() for s, axis in entry.weights.items()]
        squares.append(sum(parts, torch.zeros(entry.layer.filters)))
    return torch.cat(squares).sqrt().numpy()


def _paper_scores(context: Context, axis: Result) -> dict[str, np.ndarray]:
    """The mean profile of the forgotten samples, and the information lost, where they apply.

    No verdict reads these rankings, so a diagnosis does without the extra that `saliency` needs.
    """
    scores = {}
    with suppress(NotApplicableError, MissingExtraError):
        if len(profile := context.need("saliency", context.stage)["profile"]):
            scores["saliency"] = profile.mean(axis=0)
    with suppress(NotApplicableError):
        before, after = (context.need("filter_information", stage) for stage in (context.own_stage, context.stage))
        scores["information"] = (align_filters(before, "information", axis) - after["information"]).mean(axis=0)
    return scores


def _restoration(
    context: Context, options: BlameOptions, units: list[LayerFilters], source: State, choices: Choices
) -> np.ndarray:
    """`[ranking, fraction, task]`: test accuracy. The rankings that are there for comparison get this task's alone."""
    tasks = context.manifest.tasks_so_far(context.stage)
    accuracy = np.full((len(RANKINGS), len(FRACTIONS), len(tasks)), np.nan)
    for task in tasks:
        context.progress(0.65 + 0.35 * task / len(tasks))
        with suppress(NotApplicableError):
            network, known = context.on_task(task).network(context.stage), {}
            test = context.on_task(task).trial("test", options.test_samples, context.stage, options.seed)
            for name in choices if task == context.task else ON_EVERY_TASK:
                for place, chosen in enumerate(choices[name]):
                    if chosen.tobytes() not in known:
                        changed = network.with_state(restored(network.state, units, [source], chosen))
                        known[chosen.tobytes()] = test.correct(changed).mean()
                    accuracy[RANKINGS.index(name), place, task] = known[chosen.tobytes()]
    return accuracy
