"""The sentences of a verdict that give the measurements behind its cause."""

import numpy as np

from kdrift_core.base.formatting import listed
from kdrift_core.findings.causes import INTERVENTIONS
from kdrift_core.results.recovery import Intervention, Part, Recovery
from kdrift_core.run.manifest import Manifest

_UNCHANGED: dict[Part, str] = {
    "features": "The layers before the head give the same features as before.",
    "head": "The task's part of the head has not changed.",
}


def evidence_for_cause(manifest: Manifest, task: int, recovery: Recovery) -> list[str]:
    """What the interventions that decided the cause brought back, which were only trades, and what has not changed."""
    sentences = [_lost_classes(manifest, task, recovery)] if recovery["by_class"] else _measurements(recovery)
    sentences += [_trade(manifest, recovery, intervention) for intervention in recovery["trades"]]
    return sentences + [sentence for part, sentence in _UNCHANGED.items() if part not in recovery["changed"]]


def _measurements(recovery: Recovery) -> list[str]:
    """With no single cause, all interventions are listed."""
    statistics = [
        *_brings_back(recovery, "old_statistics", "The old normalisation statistics give"),
        *_brings_back(recovery, "reestimated_statistics", "Statistics re-estimated on the task give"),
    ]
    head = _brings_back(recovery, "old_head", "The task's old head gives")
    prototypes = _brings_back(recovery, "fresh_prototypes", "Prototypes recomputed from the present features give")
    probe = _probe_sentences(recovery)
    match recovery["cause"]:
        case "statistics":
            sentences = statistics
        case "stale_prototypes":
            sentences = prototypes
        case "task_confusion":
            sentences = [_given_the_task(recovery), *probe]
        case "head":
            sentences = [*head, *probe]
        case "features" | "misalignment":
            sentences = probe
        case _:
            sentences = [*statistics, *head, *prototypes, *probe]
    if sum("of the drop" in sentence for sentence in sentences) > 1:
        sentences.append("Each was tried alone, so their shares overlap.")
    return sentences


def _lost_classes(manifest: Manifest, task: int, recovery: Recovery) -> str:
    names = manifest.class_names(task)
    falls = zip(recovery["lost_classes"].tolist(), recovery["class_accuracy"], strict=True)
    described = [f"{names[label]} from {before:.1%} to {after:.1%}" for label, (before, after) in falls]
    return f"The mean hides the classes that fell: {listed(described)}. The cause is judged on their samples."


def _trade(manifest: Manifest, recovery: Recovery, intervention: Intervention) -> str:
    changes = np.nan_to_num(recovery["task_change"][recovery["interventions"].index(intervention)])
    most_harmed = changes.argmin()
    return (
        f"{INTERVENTIONS[intervention]} would only trade tasks: this one gets {recovery[intervention]:.1%}, but "
        f"{manifest.tasks[most_harmed].name} loses {-100 * changes[most_harmed]:.1f} points."
    )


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
