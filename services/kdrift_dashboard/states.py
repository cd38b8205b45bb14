"""What stands in a panel when there is nothing to draw."""

from typing import Any, Literal

import numpy as np
from dash import html
from dash.development.base_component import Component

from kdrift_core.results.drift import INFORMATION, MODEL_DRIFT
from kdrift_core.results.predictions import PERFORMANCE
from kdrift_core.results.saliency import SALIENCY
from kdrift_dashboard.scene import Scene
from kdrift_dashboard.widgets import action, progress_bar
from kdrift_dashboard.wording import time_left

ROUNDING = 1e-5
"""A network that has grown sums in another order, which moves a loss or a number of bits by less than this."""

Kind = Literal["empty", "absent", "inapplicable", "queued", "running", "failed", "cancelled", "good"]


def notice(kind: Kind, title: str, detail: str | None = None, *controls: Component | None) -> Component:
    """A state. It fills a panel where it stands alone, and is one line among other content."""
    return html.Div(
        [html.Strong(title), html.P(detail, title=detail) if detail else None, *controls],
        className=f"notice {kind}",
        role="status",
    )


def compute(scene: Scene, label: str, analysis: str, **params: Any) -> Component:
    """The button that requests an analysis, or why there is none. `params` are as for `action`."""
    if scene.source.may_request:
        return action(label, "compute", analysis, **params)
    return html.Span("Viewers cannot compute. A member can.", className="muted")


def job_notice(scene: Scene, analysis: str, subject: str = "", **params: Any) -> Component | None:
    """Why an analysis has no result for this selection, and what to do about it. None if it has one."""
    job, lead = scene.job(analysis, **params), f"{subject}: " if subject else ""
    if job is None:
        detail = "This is computed when you ask for it." if scene.source.may_request else None
        return notice(
            "absent", f"{lead}Not computed", detail, compute(scene, "Compute", analysis, primary=True, **params)
        )
    if job.state in ("queued", "running"):
        done = scene.source.progress(job)
        cancel = action("Cancel", "cancel", job.id) if scene.source.may_steer(job) else None
        if job.state == "queued" and not done:
            return notice("queued", f"{lead}Queued", job.error or "Waiting for its turn.", progress_bar(0), cancel)
        detail = ", ".join(filter(None, [f"{done:.0%} done", time_left(job.seconds_left)]))
        return notice("running", f"{lead}Running", detail, progress_bar(done), cancel)
    retry = action("Retry", "retry", job.id, primary=True)
    if not scene.source.may_steer(job):
        retry = html.Span("The run's owner or an admin can retry it.", className="muted")
    if job.state == "failed":
        return notice("failed", f"{lead}Failed", job.error, retry)
    if job.state == "cancelled":
        return notice("cancelled", f"{lead}Cancelled", job.error, retry)
    if job.not_applicable is not None:
        return notice("inapplicable", f"{lead}Not applicable", job.not_applicable)
    return None


def no_later_stage(scene: Scene) -> Component | None:
    """The state of a task whose own stage is the run's last."""
    if len(scene.stages) > 1:
        return None
    detail = f"{scene.selection.task} is the last task learned, so nothing has overwritten it."
    return notice("inapplicable", "No later stage", detail)


def nothing_to_compare(scene: Scene) -> Component | None:
    """The state of a view that compares the chosen stage with the task's own, when the two are the same."""
    if scene.stage != scene.stages[0]:
        return None
    task, stage = scene.selection.task, scene.selection.stage
    detail = f"Forgetting is measured from {stage}, where {task} was learned. Choose a later stage."
    return no_later_stage(scene) or notice("empty", "This is the task's own stage", detail)


def no_forgetting_yet(scene: Scene) -> Component | None:
    """The state of a view of the whole run until a stage follows the end of a task."""
    ends = scene.manifest.task_ends
    if ends and ends[0] < len(scene.stage_names) - 1:
        return None
    return notice("inapplicable", "No later stage", "Forgetting needs a stage after the end of a task.")


def unchanged(title: str, counted: str) -> Component:
    """The good news that something has not changed for a task, and what was looked at."""
    rest = "Gated-off units, masked weights and other tasks' parts do not count."
    return notice("good", title, f"{counted}\n{rest}")


def accuracy_kept(scene: Scene) -> bool:
    """Whether the chosen task is known to be as accurate at the chosen stage as at its own, or more."""
    performance = scene.optional(PERFORMANCE)
    return performance is not None and bool(performance["drop"][scene.stage, scene.task] <= 0)


def weights_kept(scene: Scene) -> bool:
    """Whether every later stage is measured, and neither the weights that the task uses nor its loss have moved."""
    if (drift := scene.optional(MODEL_DRIFT)) is None or len(scene.stages) < 2:
        return False
    losses, jumps = (drift[name][1, scene.stages[0] :] for name in ("true_loss", "new_classes"))
    return bool(drift["dimensions"] == 0 and np.ptp(losses) < ROUNDING and np.abs(jumps).max() < ROUNDING)


def information_kept(scene: Scene) -> bool:
    """Whether every later stage is measured, and no filter that the task uses has gained or lost anything."""
    if (result := scene.optional(INFORMATION)) is None or len(scene.stages) < 2:
        return False
    delta = result["delta"][scene.stages[0] :]
    if (np.abs(delta[-1]) >= ROUNDING).any():
        return False
    known = np.isfinite(delta)
    return bool(known.any() and (known == known[0]).all() and (np.abs(delta[known]) < ROUNDING).all())


def no_forgotten_samples(scene: Scene) -> Component | None:
    """The state of a view of forgotten samples when `saliency` has none to offer, or cannot have any."""
    task, stage = scene.selection.task, scene.selection.stage
    if (state := nothing_to_compare(scene)) is not None:
        return state
    saliency = scene.optional(SALIENCY)
    if saliency is not None and not len(saliency["sample"]):
        return notice("good", "Nothing forgotten", f"{stage} keeps every sample of {task} that was learned.")
    return None
