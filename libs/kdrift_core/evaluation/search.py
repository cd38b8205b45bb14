"""Searches for the units to restore, ranking them again at each step.

One ranking gives several filters the credit for the same repair, and misses those that help only together. Here the
best units so far are restored, and each unit's score grows by what the gradient of that network, on a small batch,
says that restoring it is worth. Units that stop helping are overtaken and drop out. Where single units have
large effects that search swings to and fro, so a plain greedy one proposes the smallest choices.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from torch import Tensor

from kdrift_core.evaluation.evaluation_set import EvaluationSet
from kdrift_core.network.batching import memory_bytes
from kdrift_core.network.edit.layer_filters import LayerFilters, State, copy_shared_weights, restored
from kdrift_core.network.edit.path_integral import displacement, share_out
from kdrift_core.network.execute import Network
from kdrift_core.numerics.shapes import size_in_bytes

BATCH = (8, 48)
"""A step takes an eighth of the training samples, within these bounds."""
PROPOSALS, STEPS = 4, 10
"""For each count there are this many proposals, each after at least this many steps."""
GREEDY_ROUNDS, GREEDY_SHARE = 6, 0.005
MEMORY = 5
"""How many steps' worth of score is carried over to the next count."""


@dataclass(frozen=True)
class TaskObjective:
    """One task's loss on its training samples, to be lowered."""

    network: Network
    units: list[LayerFilters]
    train: EvaluationSet


def proposals(
    goals: Sequence[TaskObjective],
    units: Sequence[LayerFilters],
    sources: Sequence[State],
    counts: Sequence[int],
    seed: int,
    prior: np.ndarray | None = None,
) -> Iterator[tuple[int, np.ndarray]]:
    """Choices of at most each of these counts, with that count, as `chosen[unit]`: a source, or -1.

    `prior[source, unit]` is a first estimate of the fall in loss. The caller judges the proposals.
    """
    starts = dict(zip((u.layer.name for u in units), np.cumsum([0, *(u.layer.filters for u in units)]), strict=False))
    size, random = sum(entry.layer.filters for entry in units), np.random.default_rng(seed)
    weights = sum(map(size_in_bytes, goals[0].network.state.values()))

    @lru_cache(memory_bytes(goals[0].network.device) // (2 * weights))
    def moved(goal: int, source: int) -> dict[int, Tensor]:
        network = goals[goal].network
        return displacement(network.with_state(copy_shared_weights(network.state, sources[source])), network)

    def gains(index: int, chosen: np.ndarray) -> np.ndarray:
        goal, found = goals[index], np.zeros((len(sources), size))
        if own := [entry for entry in goal.units if entry.layer.name in starts and entry.slices]:
            places = np.concatenate([starts[entry.layer.name] + np.arange(entry.layer.filters) for entry in own])
            now = goal.network.with_state(restored(goal.network.state, units, sources, chosen))
            parts = {step for entry in own for step in entry.parts}
            steps = parts & {step for source in range(len(sources)) for step in moved(index, source)}
            rows = random.permutation(len(goal.train.chosen))
            batch = goal.train.part(rows[: np.clip(len(rows) // 8, *BATCH)])
            slopes = batch.gradient(now, {step: now.fixed[step] for step in steps})
            for source in range(len(sources)):
                changes = moved(index, source)
                found[source, places] = share_out(own, {s: slopes[s] * changes[s] for s in steps & changes.keys()})[0]
        return np.nan_to_num(found)

    # Every goal has the same number of steps in a proposal.
    turns = list(range(len(goals))) * -(-STEPS // len(goals))
    chosen, more = np.full(size, -1), max(round(GREEDY_SHARE * size), 1)
    for count in range(more, min(GREEDY_ROUNDS * more, max(counts, default=0)) + 1, more):
        fresh = np.sum([gains(index, chosen) for index in turns], axis=0)
        chosen = np.maximum(chosen, best_units(np.where(chosen < 0, fresh, 0), more))
        yield count, chosen
    scores = np.zeros((len(sources), size)) if prior is None else MEMORY * prior
    for count in counts:
        for _ in range(PROPOSALS):
            for index in turns:
                scores = scores + gains(index, best_units(scores, count))
            yield count, best_units(scores, count)
        scores = scores * MEMORY / (MEMORY + PROPOSALS * len(turns))


def proposal_count(counts: Sequence[int]) -> int:
    """How many `proposals` gives at most."""
    return GREEDY_ROUNDS + PROPOSALS * len(counts)


def best_units(scores: np.ndarray, count: int) -> np.ndarray:
    """`chosen[unit]` for the `count` highest of `scores[source, unit]`, as far as they are positive."""
    best, chosen = scores.max(axis=0), np.full(scores.shape[1], -1)
    picks = np.argsort(-best, kind="stable")[: min(count, (best > 0).sum())]
    chosen[picks] = scores[:, picks].argmax(axis=0)
    return chosen
