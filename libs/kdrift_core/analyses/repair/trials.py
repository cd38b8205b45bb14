"""Tries a remedy: fits it without the held-out samples, and weakens it until it harms no task too much on them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch

from kdrift_core.analyses.repair.choice import Scores, over_limit, score
from kdrift_core.analyses.repair.problem import Fit, Problem, Remedy
from kdrift_core.errors import NotApplicableError
from kdrift_core.evaluation.evaluation_set import EvaluationSet

TRIAL_EFFORT = 1 / 3
STRENGTHS = (1.0, 0.75, 0.5, 0.25)
"""The shares of a remedy's change to try, by interpolating the weights as in WiSE-FT (Wortsman et al., 2022)."""


@dataclass(frozen=True)
class Trial:
    """One remedy's outcome."""

    fit: Fit
    """Its changes are already weakened to `strength`, and rounded to the recorded types."""
    strength: float
    held_out: Scores
    allowed: bool
    """Whether it keeps every task within the limits on the held-out samples."""
    refitted: bool = False
    """Whether `fit` was made again afterwards, with all samples and all steps."""


def try_remedy(remedy: Remedy, problem: Problem, held_out: Sequence[EvaluationSet], before: Scores) -> Trial:
    """The strongest version that is allowed. If none is, the remedy at full strength."""
    fit = remedy.fit(replace(problem, effort=TRIAL_EFFORT))
    trials = []
    for strength in STRENGTHS if fit.filters is None else STRENGTHS[:1]:
        weakened = _at_strength(problem, fit, strength)
        scores = score(problem.with_changes(weakened.changes), held_out)
        allowed = not over_limit(scores, before, problem.options.max_harm).any()
        trials.append(Trial(weakened, strength, scores, allowed))
        if allowed:
            return trials[-1]
    return trials[0]


def refit(remedy: Remedy, problem: Problem, trial: Trial) -> Trial:
    """The trial with its remedy fitted to all samples. If that fails, the trial stays as it is."""
    try:
        return replace(trial, fit=_at_strength(problem, remedy.fit(problem), trial.strength), refitted=True)
    except NotApplicableError:
        return trial


def _at_strength(problem: Problem, fit: Fit, strength: float) -> Fit:
    changes = fit.changes
    if strength < 1:
        changes = {name: torch.lerp(problem.weights[name], values, strength) for name, values in changes.items()}
    changes = problem.stored.rounded(changes)
    if not changes:
        raise NotApplicableError("It finds nothing to change.")
    if any(
        (values.float().isfinite() < problem.weights[name].isfinite().cpu()).any() for name, values in changes.items()
    ):
        raise NotApplicableError("It gives weights that are not finite.")
    return replace(fit, changes=changes)
