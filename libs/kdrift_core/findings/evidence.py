"""The sentences of a verdict that give the measurements behind its cause."""

import numpy as np

from kdrift_core.results.recovery import Intervention, Recovery


def evidence_for_cause(recovery: Recovery) -> list[str]:
    """What the interventions that decided the cause brought back. With no single cause, all are listed."""
    statistics = [
        *_brings_back(recovery, "old_statistics", "The old normalisation statistics give"),
        *_brings_back(recovery, "reestimated_statistics", "Statistics re-estimated on the task give"),
    ]
    head = _brings_back(recovery, "old_head", "The task's old head gives")
    probe = _probe_sentences(recovery)
    match recovery["cause"]:
        case "statistics":
            return statistics
        case "task_confusion":
            return [_given_the_task(recovery), *probe]
        case "head":
            return [*head, *probe]
        case "features" | "misalignment":
            return probe
    return [*statistics, *head, *probe]


def _brings_back(recovery: Recovery, intervention: Intervention, opening: str) -> list[str]:
    """One sentence, or none if the intervention did not run."""
    accuracy = recovery[intervention]
    if np.isnan(accuracy):
        return []
    share = (accuracy - recovery["after"]) / (recovery["before"] - recovery["after"])
    if share >= 1:
        amount = "all of the drop"
    elif share > 0:
        amount = f"{share:.0%} of the drop"
    else:
        amount = "nothing"
    return [f"{opening} {accuracy:.1%}, which brings back {amount}."]


def _probe_sentences(recovery: Recovery) -> list[str]:
    if np.isnan(recovery["probe"]):
        return []
    if np.isnan(recovery["given_task"]):
        now = _brings_back(recovery, "probe", "A refitted head (a linear probe) gives")
    else:
        # The probe chooses among the task's own classes, so even guessing would bring back much of the drop.
        now = [f"A linear probe, which is given the task, scores {recovery['probe']:.1%}."]
    baselines = (
        f"The probe scored {recovery['probe_before']:.1%} before, "
        f"and scores {recovery['probe_random']:.1%} on random weights"
    )
    if recovery["features_lost"] > 0:
        baselines += f", so {min(recovery['features_lost'], 1):.0%} of its lead is lost"
    return [*now, f"{baselines}."]


def _given_the_task(recovery: Recovery) -> str:
    if recovery["chance"] < 1:
        return (
            f"Given the task, it still scores {recovery['given_task']:.1%}, against "
            f"{recovery['given_task_before']:.1%} before and {recovery['chance']:.1%} by chance."
        )
    return "The task has one class, so every mistake is a class of another task."
