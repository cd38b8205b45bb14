"""The findings on a task in plain sentences, for the command line, the dashboard and the report."""

from dataclasses import dataclass, field

import numpy as np

from kdrift_core.findings.causes import CAUSES
from kdrift_core.results import Result
from kdrift_core.run.manifest import Manifest

NAMED_LAYERS = 3
NO_LOSS = "No forgetting"
"""The title where there is not even a loss to put down to noise."""
UNSURE = "Too few test samples to tell"
SMALL_DROP = 0.05
"""A loss that is put down to noise is good news only if its interval ends below this."""


@dataclass(frozen=True)
class Verdict:
    """What is known of one task at one stage. Accuracies are fractions."""

    task: str
    stage: str
    before: float
    after: float
    loss: str
    """How much was lost, and when."""
    cause: str | None = None
    """A key of `CAUSES`; None while there is a loss and `recovery` is missing."""
    title: str = ""
    evidence: list[str] = field(default_factory=list)
    layers: list[str] = field(default_factory=list)
    """Those with the most blame, the worst first."""
    where: list[str] = field(default_factory=list)
    """Sentences on those layers, and on what restoring filters brings back."""
    advice: str = ""
    is_good_news: bool = False
    """Whether the task was learned, and is known to have lost little or nothing."""


def worst_stages(manifest: Manifest, performance: Result) -> list[tuple[int, int]]:
    """Each task that has a later stage, with the stage at which it is at its worst. The most forgotten is first."""
    ends, worst = manifest.task_ends, performance["worst_stage"].tolist()
    return [
        (task, worst[task])
        for task in performance["task_order"].tolist()
        if task < len(ends) and worst[task] > ends[task]
    ]


def verdict(
    manifest: Manifest, performance: Result, task: int, stage: int, recovery: Result | None, blame: Result | None
) -> Verdict:
    """As much as these results can say."""
    accuracy, own = performance["accuracy"][:, task], manifest.task_ends[task]
    name, names = manifest.tasks[task].name, [record.name for record in manifest.stages]
    before, after = float(accuracy[own]), float(accuracy[stage])
    if np.isnan(before - after):
        loss = f"{name} has no accuracy at {names[own if np.isnan(before) else stage]}, where training had diverged."
        return Verdict(name, names[stage], before, after, loss)
    change = f"lost {100 * (before - after):.1f} points by" if after < before else "has lost nothing at"
    loss = f"{name} {change} {names[stage]}: {before:.1%} at {names[own]}, then {after:.1%}."
    falls = np.nan_to_num(-np.diff(accuracy[own : stage + 1]))
    if after < before and len(falls) > 1:
        loss += f" The largest fall, {100 * falls.max():.1f} points, came with {names[own + 1 + falls.argmax()]}."
    if stage < len(names) - 1 and np.isfinite(accuracy[-1]):
        loss += f" It ends at {accuracy[-1]:.1%}."
    elif stage < len(names) - 1:
        loss += f" Training had diverged at {names[-1]}."
    if after >= before:
        gain = f"It gets {100 * (after - before):.1f} points more of its test set right than when it was learned."
        evidence = [gain if after > before else "It gets exactly as many test samples right as when it was learned."]
        learned = after > chance(manifest, task)
        evidence += [] if learned else ["But it never did better than guessing."]
        return Verdict(name, names[stage], before, after, loss, "none", NO_LOSS, evidence, is_good_news=learned)
    if recovery is None:
        return Verdict(name, names[stage], before, after, loss)
    cause = CAUSES[recovery["cause"]]
    if recovery["cause"] == "none":
        low, high = recovery["gain_interval"][recovery["interventions"].index("before")]
        interval = f"95% interval: {100 * low:.1f} to {100 * high:.1f} points"
        evidence = [f"The test set shows no loss beyond sampling noise ({interval}).", *recovery["notes"]]
        title = cause.title if (small := bool(high <= SMALL_DROP)) else UNSURE
        good = small and before > chance(manifest, task)
        return Verdict(name, names[stage], before, after, loss, "none", title, evidence, is_good_news=good)
    layers, where = ([], []) if blame is None else _where(manifest, task, blame)
    evidence = [*_evidence(recovery), *recovery["notes"]]
    return Verdict(
        name, names[stage], before, after, loss, recovery["cause"], cause.title, evidence, layers, where, cause.advice
    )


def admitted(manifest: Manifest) -> str:
    """What `new_classes` stands for. In the task scenario a task's classes never change, but its units may."""
    return "new units and masks" if manifest.scenario == "task" else "new classes"


def chance(manifest: Manifest, task: int) -> float:
    """The accuracy of guessing at the task's own stage; 0 where there is only one class to choose."""
    tasks = manifest.tasks[0 if manifest.scenario == "class" else task : task + 1]
    classes = len({label for record in tasks for label in record.classes})
    return 1 / classes if classes > 1 else 0


def _evidence(recovery: Result) -> list[str]:
    cause, drop = recovery["cause"], recovery["before"] - recovery["after"]

    def gives(subject: str, name: str) -> list[str]:
        if np.isnan(recovery[name]):
            return []
        share = (recovery[name] - recovery["after"]) / drop
        amount = "all of the drop" if share >= 1 else f"{share:.0%} of the drop" if share > 0 else "nothing"
        return [f"{subject} {recovery[name]:.1%}, which brings back {amount}."]

    statistics = [
        *gives("The old normalisation statistics give", "old_statistics"),
        *gives("Statistics re-estimated on the task give", "reestimated_statistics"),
    ]
    head, probe = (
        gives("The task's old head gives", "old_head"),
        gives("A refitted head (a linear probe) gives", "probe"),
    )
    if probe:
        now, before, random = (recovery[name] for name in ("probe", "probe_before", "probe_random"))
        if not np.isnan(recovery["given_task"]):
            # It chooses among the task's own classes, so even a coin would bring back much of the drop.
            probe = [f"A linear probe, which is given the task, scores {now:.1%}."]
        lost = f", so {min(share, 1):.0%} of its lead is lost" if (share := recovery["features_lost"]) > 0 else ""
        probe.append(f"The probe scored {before:.1%} before, and scores {random:.1%} on random weights{lost}.")
    given = (
        f"Given the task, it still scores {recovery['given_task']:.1%}, against {recovery['given_task_before']:.1%} "
        f"before and {recovery['chance']:.1%} by chance."
        if recovery["chance"] < 1
        else "The task has one class, so every mistake is a class of another task."
    )
    return {
        "statistics": statistics,
        "task_confusion": [given, *probe],
        "head": [*head, *probe],
        "features": probe,
        "misalignment": probe,
    }.get(cause, [*statistics, *head, *probe])


def _where(manifest: Manifest, task: int, blame: Result) -> tuple[list[str], list[str]]:
    rise, sentences = blame["loss_rise"], []
    if not rise > 0:
        return [], ["The loss on the training sample has not risen, so no filter carries blame."]
    shares = dict(zip(blame["layers"], blame["layer_blame"] / rise, strict=True))
    for key, value in zip(blame["other_names"], blame["other_blame"] / rise, strict=True):
        module = key.rpartition(".")[0] or key
        shares[module] = shares.get(module, 0) + value
    layers = [
        layer for layer in sorted(shares, key=lambda layer: -shares[layer])[:NAMED_LAYERS] if shares[layer] >= 0.05
    ]
    if layers:
        named = (f"{'layer ' * layer[0].isdigit()}{layer} ({shares[layer]:.0%})" for layer in layers)
        offset = "; other changes offset some of it" if sum(map(shares.__getitem__, layers)) > 1.05 else ""
        sentences.append(f"Blame for the rise in loss: {', '.join(named)}{offset}.")
    if blame["new_classes"] >= 0.05 * rise:
        sentences.append(
            f"Admitting the {admitted(manifest)} accounts for {blame['new_classes'] / rise:.0%} of the rise."
        )
    # The share that is reported is fixed beforehand, so that it is no choice made on test data.
    place = blame["fractions"].tolist().index(0.02)
    curve, count = blame["restoration"][0], blame["reranked"][place].sum()
    restoring = f"Restoring {count} of {np.isfinite(blame['blame']).sum():,} filters"
    if count and curve[place, task] <= curve[0, task]:
        sentences.append(f"{restoring} brings nothing back.")
    elif count:
        changes = np.nan_to_num(curve[place] - curve[0])
        worst = changes.argmin()
        cost = f", and costs {manifest.tasks[worst].name} {-100 * changes[worst]:.1f} points" * bool(changes[worst] < 0)
        sentences.append(
            f"{restoring} moves {manifest.tasks[task].name} from "
            f"{curve[0, task]:.1%} to {curve[place, task]:.1%} on {len(blame['test_sample'])} test samples{cost}."
        )
    return layers, sentences
