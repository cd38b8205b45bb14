"""Estimates BatchNorm's running statistics again on all tasks, as in AdaBN (Li et al., 2016)."""

from kdrift_core.analyses.repair.batch_norm import fresh_statistics
from kdrift_core.analyses.repair.problem import Fit, Problem, Remedy
from kdrift_core.errors import NotApplicableError


def fit(problem: Problem) -> Fit:
    """No parameter changes."""
    changes = fresh_statistics(problem)
    if not changes:
        raise NotApplicableError("The network has no BatchNorm statistics that have moved and can be estimated again.")
    return Fit(changes)


REMEDY = Remedy(fit, quick=True)
