"""The rule that names the cause of forgetting. Its conditions are tried in order, and the first that holds decides."""

from collections.abc import Mapping

import numpy as np

from kdrift_core.numerics.intervals import paired
from kdrift_core.results.recovery import CauseName, Intervention

Outcomes = Mapping[Intervention, np.ndarray]
"""For each intervention that could run, whether each test sample is predicted correctly."""


def decide(correct: Outcomes, chance: float) -> CauseName:
    """The cause. `chance` is the accuracy of always predicting the largest class."""
    accuracy = {name: outcomes.mean() for name, outcomes in correct.items()}
    drop = accuracy["before"] - accuracy["after"]

    def brings_back_half(name: Intervention) -> bool:
        return name in accuracy and accuracy[name] - accuracy["after"] > drop / 2

    if not _beats(correct, "before", "after"):
        return "none"
    if brings_back_half("old_statistics") or brings_back_half("reestimated_statistics"):
        return "statistics"
    # If being told the task changes nothing, the mistakes are within the task, and not between tasks.
    if _beats(correct, "given_task", "after"):
        keeps_half_its_lead = accuracy["given_task"] - chance > (accuracy["given_task_before"] - chance) / 2
        if chance == 1 or keeps_half_its_lead:
            return "task_confusion"
    if brings_back_half("old_head"):
        return "head"
    if "probe" not in accuracy:
        return "undetermined"
    lead_over_random = accuracy["probe_before"] - accuracy["probe_random"]
    probe_loss = accuracy["probe_before"] - accuracy["probe"]
    has_lost_half = _beats(correct, "probe_before", "probe") and probe_loss > lead_over_random / 2
    # If random features do as well as learned ones, any loss exceeds half the lead. The probe must then fail too.
    is_conclusive = not np.isnan(features_lost(correct)) or not brings_back_half("probe")
    if has_lost_half and is_conclusive:
        return "features"
    return "misalignment" if brings_back_half("probe") else "mixed"


def features_lost(correct: Outcomes) -> float:
    """The share of its lead over random weights that the probe has lost. NaN unless both are beyond sampling noise."""
    if not (_beats(correct, "probe_before", "probe") and _beats(correct, "probe_before", "probe_random")):
        return np.nan
    before = correct["probe_before"].mean()
    return float((before - correct["probe"].mean()) / (before - correct["probe_random"].mean()))


def _beats(correct: Outcomes, first: Intervention, second: Intervention) -> bool:
    """Whether both ran, and the first is better by a paired test at 95%."""
    if first not in correct or second not in correct:
        return False
    lowest_gain, _ = paired(correct[first], correct[second])
    return lowest_gain > 0
