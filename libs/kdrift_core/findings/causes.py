"""The kinds of forgetting, and the rule that tells them apart. The first row that holds is the cause."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from kdrift_core.numerics.intervals import paired


@dataclass(frozen=True)
class Cause:
    """How a cause is put to the user."""

    title: str
    advice: str


CAUSES = {
    "none": Cause("No forgetting beyond noise", ""),
    "statistics": Cause(
        "Shifted normalisation statistics", "Keep the statistics for each task, freeze them, or use GroupNorm."
    ),
    "task_confusion": Cause(
        "Confusion between tasks", "Correct the bias towards new classes, or replay with balanced classes."
    ),
    "head": Cause("An overwritten head", "Protect the task's head, or keep a copy of it."),
    "features": Cause("Lost features", "Protect the layers that carry the blame: regularise, freeze or replay."),
    "misalignment": Cause("Features that moved away from the head", "Refit the head on a few stored samples."),
    "mixed": Cause("Several causes at once", "No single remedy will do; replay acts on all of them."),
    "undetermined": Cause("Not determined", "Record it so that the probes can run, as the evidence says."),
}

INTERVENTIONS = {
    "before": "At the task's own stage",
    "after": "As it is",
    "old_statistics": "Old normalisation statistics",
    "reestimated_statistics": "Statistics re-estimated on the task",
    "given_task_before": "Task given, at the own stage",
    "given_task": "Task given",
    "old_head": "The task's old head",
    "probe_before": "Linear probe, at the own stage",
    "probe": "Linear probe",
    "probe_random": "Linear probe, on random weights",
}
"""Titles, by the name under which `recovery` returns each accuracy."""


def decide(correct: Mapping[str, np.ndarray], chance: float) -> str:
    """The cause, from each test sample's outcome under the interventions that applied and could run."""
    score = {name: outcomes.mean() for name, outcomes in correct.items()}

    def brings_back_half(name: str) -> bool:
        return name in score and score[name] - score["after"] > (score["before"] - score["after"]) / 2

    if not _beats(correct, "before", "after"):
        return "none"
    if brings_back_half("old_statistics") or brings_back_half("reestimated_statistics"):
        return "statistics"
    # Where the task's identity changes nothing, the mistakes are within the task.
    identity_helps = _beats(correct, "given_task", "after")
    if identity_helps and (chance == 1 or score["given_task"] - chance > (score["given_task_before"] - chance) / 2):
        return "task_confusion"
    if brings_back_half("old_head"):
        return "head"
    if "probe" not in score:
        return "undetermined"
    lead, lost = (score["probe_before"] - score[name] for name in ("probe_random", "probe"))
    # Where random features do as well as learned ones, half of their lead is no threshold at all.
    is_sure = not np.isnan(features_lost(correct)) or not brings_back_half("probe")
    if _beats(correct, "probe_before", "probe") and lost > lead / 2 and is_sure:
        return "features"
    return "misalignment" if brings_back_half("probe") else "mixed"


def features_lost(correct: Mapping[str, np.ndarray]) -> float:
    """The share of its lead over random weights that the probe has lost; NaN unless both are beyond noise."""
    if not (_beats(correct, "probe_before", "probe") and _beats(correct, "probe_before", "probe_random")):
        return np.nan
    before, now, random = (correct[name].mean() for name in ("probe_before", "probe", "probe_random"))
    return float((before - now) / (before - random))


def _beats(correct: Mapping[str, np.ndarray], first: str, second: str) -> bool:
    return first in correct and second in correct and paired(correct[first], correct[second])[0] > 0
