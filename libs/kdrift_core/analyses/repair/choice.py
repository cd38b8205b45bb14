"""Scores weights on some samples, and chooses between remedies by those scores."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from kdrift_core.analyses.repair.problem import Problem
from kdrift_core.evaluation.evaluation_set import EvaluationSet
from kdrift_core.numerics.classifiers import brier_scores
from kdrift_core.numerics.intervals import wilson
from kdrift_core.results.repair import RemedyName

EQUAL_ACCURACY = 0.01
EQUAL_BRIER = 0.01
NEAR_CHANCE = 0.25
"""A task is given up if it keeps no more than this share of its lead over chance."""


@dataclass(frozen=True)
class Scores:
    """How well some weights do on each task."""

    correct: list[np.ndarray]
    """For each task, whether each sample is predicted correctly."""
    chance: np.ndarray
    brier: float
    """The mean Brier score over the tasks, at the best temperature, so that mere confidence counts for nothing."""

    @property
    def accuracy(self) -> np.ndarray:
        """`[task]`."""
        return np.array([correct.mean() for correct in self.correct])


def score(problem: Problem, sample_sets: Sequence[EvaluationSet]) -> Scores:
    """The scores of the problem's weights, on one set of samples for each task."""
    correct = []
    briers = []
    for (_, network), samples in zip(problem.networks(), sample_sets, strict=True):
        logits = samples.logits(network)
        correct.append(((logits.argmax(dim=1) == samples.targets) & ~logits.isnan().any(dim=1)).cpu().numpy())
        briers.append(brier_scores(logits, samples.targets).cpu().numpy())
    chance = np.array([1 / len(task.columns) for task in problem.tasks])
    return Scores(correct, chance, float(np.mean(briers, axis=0).min()))


def over_limit(after: Scores, before: Scores, max_harm: float) -> np.ndarray:
    """`[task]`: whether it loses more than `max_harm` points, or falls from clearly above chance to near it."""
    was_above_chance = np.array([wilson(correct)[0] for correct in before.correct]) > before.chance
    is_near_chance = after.accuracy - after.chance <= NEAR_CHANCE * (before.accuracy - before.chance)
    # Rounding keeps a loss of exactly `max_harm` within the limit.
    harm = (100 * (before.accuracy - after.accuracy)).round(9)
    return (was_above_chance & is_near_chance) | (harm > max_harm)


def gain_and_error(after: Scores, before: Scores) -> tuple[float, float]:
    """The rise in mean accuracy over the tasks, and its standard error for paired samples."""
    changes = [new.astype(float) - old for new, old in zip(after.correct, before.correct, strict=True)]
    variance = sum(change.var() / len(change) for change in changes) / len(changes) ** 2
    # One made-up gain and one made-up loss keep the variance above zero when there are few samples.
    variance += 2 / sum(map(len, changes)) ** 2
    return float(np.mean([change.mean() for change in changes])), float(np.sqrt(variance))


def gains(after: Scores, before: Scores) -> bool:
    """Whether the mean accuracy rises by more than its standard error, and by more than one point."""
    gain, error = gain_and_error(after, before)
    return gain > max(error, EQUAL_ACCURACY)


def choose(candidates: Mapping[RemedyName, Scores], before: Scores) -> RemedyName | None:
    """The first candidate that is as good as the best, or None if none gains. Give the smallest change first.

    A few dozen samples cannot tell close accuracies apart. So among the candidates within one standard error of the
    best accuracy, the Brier score decides, which varies less.
    """
    gaining = {name: scores for name, scores in candidates.items() if gains(scores, before)}
    if not gaining:
        return None
    most_accurate = max(gaining.values(), key=lambda scores: scores.accuracy.mean())
    close = {name: scores for name, scores in gaining.items() if not gains(most_accurate, scores)}
    lowest_brier = min(scores.brier for scores in close.values())
    return next(name for name, scores in close.items() if scores.brier <= lowest_brier + EQUAL_BRIER)
