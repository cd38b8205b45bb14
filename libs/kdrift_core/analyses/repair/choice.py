"""Scores weights on some samples, and chooses between remedies by those scores."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from kdrift_core.analyses.repair.problem import Problem
from kdrift_core.evaluation.evaluation_set import EvaluationSet
from kdrift_core.numerics.classifiers import brier_scores
from kdrift_core.numerics.intervals import wilson
from kdrift_core.results.repair import RemedyName

EQUAL_ACCURACY = 0.01
EQUAL_BRIER = 0.02
"""Confident errors on 1% of the samples raise the Brier score by this much."""
STANDARD_ERRORS = 2.45
"""Gives upper bounds that hold for seven remedies at once 95% of the time (Bonferroni's correction)."""
MANY_SAMPLES_PER_CLASS = 200
NEAR_CHANCE = 0.25
"""A task is given up if it keeps no more than this share of its lead over chance."""


@dataclass(frozen=True)
class Scores:
    """How well some weights do on each task."""

    correct: list[np.ndarray]
    """For each task, whether each sample is predicted correctly."""
    chance: np.ndarray
    brier: list[np.ndarray]
    """For each task, each sample's Brier score at the best temperature, so that mere confidence counts for nothing."""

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
    temperature = np.mean([of_task.mean(axis=1) for of_task in briers], axis=0).argmin()
    return Scores(correct, chance, [of_task[temperature] for of_task in briers])


def over_limit(after: Scores, before: Scores, max_harm: float) -> np.ndarray:
    """`[task]`: whether it loses more than `max_harm` points, or falls from clearly above chance to near it."""
    was_above_chance = np.array([wilson(correct)[0] for correct in before.correct]) > before.chance
    is_near_chance = after.accuracy - after.chance <= NEAR_CHANCE * (before.accuracy - before.chance)
    # Rounding keeps a loss of exactly `max_harm` within the limit.
    harm = (100 * (before.accuracy - after.accuracy)).round(9)
    return (was_above_chance & is_near_chance) | (harm > max_harm)


def mean_and_error(differences: Sequence[np.ndarray]) -> tuple[float, float]:
    """The mean over the tasks of `differences[task][sample]`, and its standard error."""
    variance = sum(of_task.var() / len(of_task) for of_task in differences) / len(differences) ** 2
    return float(np.mean([of_task.mean() for of_task in differences])), float(np.sqrt(variance))


def brier_rise(scores: Scores, reference: Scores) -> tuple[float, float]:
    """By how much the Brier score is higher, and so worse, than the reference's; and the standard error of that."""
    return mean_and_error([new - old for new, old in zip(scores.brier, reference.brier, strict=True)])


def gains(after: Scores, before: Scores) -> bool:
    """Whether the mean accuracy rises by over a point, and it or the Brier score improves by over a standard error."""
    gain, error = mean_and_error(
        [new.astype(float) - old for new, old in zip(after.correct, before.correct, strict=True)]
    )
    # One made-up gain and one made-up loss keep the error above zero when there are few samples.
    error = math.hypot(error, math.sqrt(2) / sum(map(len, after.correct)))
    rise, rise_error = brier_rise(after, before)
    return gain > EQUAL_ACCURACY and (gain > error or -rise > max(rise_error, EQUAL_BRIER))


def favourite(samples_per_class: float) -> RemedyName:
    """The remedy that usually does best. Teachers make up for few samples, but with many they hold the student back."""
    return "replay" if samples_per_class >= MANY_SAMPLES_PER_CLASS else "taught-replay"


def choose(candidates: Mapping[RemedyName, Scores], before: Scores, samples_per_class: float) -> RemedyName | None:
    """The first candidate that is as good as the best, or None if none gains. Give the smallest change first.

    The Brier score decides, since it varies less than the accuracy. Even so, the best of several scores on a few dozen
    samples is mostly luck. So each candidate is judged by the upper bound of its difference from the `favourite`.
    With few samples the favourite wins unless another is clearly as good. With many, the bounds close in on the scores.
    """
    gaining = {name: scores for name, scores in candidates.items() if gains(scores, before)}
    if not gaining:
        return None
    lowest = min(gaining.values(), key=lambda scores: brier_rise(scores, before)[0])
    reference = gaining.get(favourite(samples_per_class), lowest)
    bounds = {}
    for name, scores in gaining.items():
        rise, error = brier_rise(scores, reference)
        bounds[name] = rise + STANDARD_ERRORS * error
    return next(name for name, bound in bounds.items() if bound <= min(bounds.values()) + EQUAL_BRIER)
