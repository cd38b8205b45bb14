"""The findings on a task in plain sentences, for the command line, the dashboard and the report."""

from dataclasses import dataclass, field, replace

import numpy as np

from kdrift_core.findings.causes import CAUSES
from kdrift_core.findings.evidence import evidence_for_cause
from kdrift_core.findings.location import locate_forgetting
from kdrift_core.results.blame import Blame
from kdrift_core.results.predictions import Performance
from kdrift_core.results.recovery import CauseName, Recovery, gain_interval
from kdrift_core.run.manifest import Manifest

NO_LOSS = "No forgetting"
"""The title when the accuracy has not fallen at all."""
UNSURE = "Too few test samples to tell"
SMALL_DROP = 0.05
"""A loss within sampling noise is good news only if its 95% interval ends below this."""


@dataclass(frozen=True)
class Verdict:
    """What is known of one task at one stage. Accuracies are fractions."""

    task: str
    stage: str
    before: float
    after: float
    loss: str
    """Sentences on how much was lost, and when."""
    cause: CauseName | None = None
    """None if accuracy was lost and `recovery` has not been computed."""
    title: str = ""
    evidence: list[str] = field(default_factory=list)
    layers: list[str] = field(default_factory=list)
    """The layers with the most blame, the worst first."""
    where: list[str] = field(default_factory=list)
    """Sentences on those layers, and on what restoring filters brings back."""
    advice: str = ""
    is_good_news: bool = False
    """Whether the task was learned, and is known to have lost little or nothing."""

    @property
    def has_kept_accuracy(self) -> bool:
        """Whether the accuracy is at least what it was at the task's own stage."""
        return self.after >= self.before

    @property
    def has_nothing_to_mend(self) -> bool:
        """Whether it is good news, or the task has lost nothing even though it was never learned."""
        return self.is_good_news or self.has_kept_accuracy


def worst_stages(manifest: Manifest, performance: Performance) -> list[tuple[int, int]]:
    """Each task that has a later stage, with the stage at which it has forgotten most. The worst task comes first."""
    ends = manifest.task_ends
    worst = performance["worst_stage"].tolist()
    tasks = performance["task_order"].tolist()
    return [(task, worst[task]) for task in tasks if task < len(ends) and worst[task] > ends[task]]


def verdict(
    manifest: Manifest,
    performance: Performance,
    task: int,
    stage: int,
    recovery: Recovery | None,
    blame: Blame | None,
) -> Verdict:
    """As much as the given results can say."""
    accuracy = performance["accuracy"][:, task]
    before = float(accuracy[manifest.task_ends[task]])
    after = float(accuracy[stage])
    loss = _describe_loss(manifest, accuracy, task, stage)
    measured = Verdict(manifest.tasks[task].name, manifest.stages[stage].name, before, after, loss)
    if measured.has_kept_accuracy:
        return _without_loss(measured, chance(manifest, task))
    if np.isnan(before - after) or recovery is None:
        return measured
    if recovery["cause"] == "none":
        return _within_noise(measured, recovery, chance(manifest, task))
    cause = CAUSES[recovery["cause"]]
    layers, where = ([], []) if blame is None else locate_forgetting(manifest, task, blame)
    return replace(
        measured,
        cause=recovery["cause"],
        title=cause.title,
        evidence=[*evidence_for_cause(recovery), *recovery["notes"]],
        layers=layers,
        where=where,
        advice=cause.advice,
    )


def chance(manifest: Manifest, task: int) -> float:
    """The accuracy of guessing uniformly at the task's own stage, or 0 if there is only one class to choose."""
    first_task = 0 if manifest.scenario == "class" else task
    classes = len({label for record in manifest.tasks[first_task : task + 1] for label in record.classes})
    return 1 / classes if classes > 1 else 0


def _describe_loss(manifest: Manifest, accuracy: np.ndarray, task: int, stage: int) -> str:
    """`accuracy[stage]` is that of this task."""
    name = manifest.tasks[task].name
    stage_names = [record.name for record in manifest.stages]
    own = manifest.task_ends[task]
    before = float(accuracy[own])
    after = float(accuracy[stage])
    if np.isnan(before - after):
        diverged = own if np.isnan(before) else stage
        return f"{name} has no accuracy at {stage_names[diverged]}, where training had diverged."
    change = f"lost {100 * (before - after):.1f} points by" if after < before else "has lost nothing at"
    text = f"{name} {change} {stage_names[stage]}: {before:.1%} at {stage_names[own]}, then {after:.1%}."
    falls = np.nan_to_num(-np.diff(accuracy[own : stage + 1]))
    if after < before and len(falls) > 1:
        steepest = own + 1 + falls.argmax()
        text += f" The largest fall, {100 * falls.max():.1f} points, came with {stage_names[steepest]}."
    if stage < len(stage_names) - 1:
        if np.isfinite(accuracy[-1]):
            text += f" It ends at {accuracy[-1]:.1%}."
        else:
            text += f" Training had diverged at {stage_names[-1]}."
    return text


def _without_loss(measured: Verdict, guessing: float) -> Verdict:
    if measured.after > measured.before:
        gain = 100 * (measured.after - measured.before)
        evidence = [f"It gets {gain:.1f} points more of its test set right than when it was learned."]
    else:
        evidence = ["It gets exactly as many test samples right as when it was learned."]
    was_learned = measured.after > guessing
    if not was_learned:
        evidence.append("But it never did better than guessing.")
    return replace(measured, cause="none", title=NO_LOSS, evidence=evidence, is_good_news=was_learned)


def _within_noise(measured: Verdict, recovery: Recovery, guessing: float) -> Verdict:
    low, high = gain_interval(recovery, "before")
    interval = f"95% interval: {100 * low:.1f} to {100 * high:.1f} points"
    is_small = bool(high <= SMALL_DROP)
    return replace(
        measured,
        cause="none",
        title=CAUSES["none"].title if is_small else UNSURE,
        evidence=[f"The test set shows no loss beyond sampling noise ({interval}).", *recovery["notes"]],
        is_good_news=is_small and measured.before > guessing,
    )
