"""Each experiment's verdict on the chosen task, and whether its seeds agree."""

from collections import Counter

from dash import html
from dash.development.base_component import Component

from kdrift_core.findings.verdict import verdict
from kdrift_core.results.predictions import PERFORMANCE
from kdrift_core.results.recovery import RECOVERY
from kdrift_dashboard.compare.columns import awaited, hidden_seeds, mismatch, side_by_side
from kdrift_dashboard.compare.compared_runs import ComparedRuns, SeedGroup
from kdrift_dashboard.compare.comparison_view import ComparisonView
from kdrift_dashboard.compare.curves import plus_minus
from kdrift_dashboard.states import accuracy_kept, job_notice, nothing_to_compare
from kdrift_dashboard.views import verdict as one_run


def draw(lineup: ComparedRuns) -> list[Component | None]:
    """The words are those of the run's own page."""

    def column(group: SeedGroup) -> list[Component | None]:
        scene = group.shown.scene
        if (state := mismatch(lineup, group.shown, stage=True)) is None:
            state = job_notice(scene, "performance") if not scene.optional(PERFORMANCE) else nothing_to_compare(scene)
        return [_agreement(group), *one_run.draw(scene)] if state is None else [state]

    losing = [
        entry
        for entry in hidden_seeds(lineup)
        if entry.scene.selection.stage and entry.scene.optional(PERFORMANCE) and not accuracy_kept(entry.scene)
    ]
    return [side_by_side(lineup, column), *awaited(lineup, "recovery", losing)]


def _agreement(group: SeedGroup) -> Component | None:
    found = [
        verdict(scene.manifest, performance, scene.task, scene.stage, scene.optional(RECOVERY), None)
        for scene in (entry.scene for entry in group.runs)
        if scene.stage is not None and (performance := scene.optional(PERFORMANCE))
    ]
    if len(found) < 2:
        return None
    causes = Counter(each.title or "Cause not computed" for each in found).most_common()
    lost = plus_minus([100 * (each.before - each.after) for each in found])
    tally = "; ".join(f"{title} ({seeds})" for title, seeds in causes)
    return html.P(f"Over {len(found)} seeds, {lost} points are lost. {tally}.", className="agreement")


VERDICTS = ComparisonView(
    "verdict",
    "Verdict",
    "What each run lost, and why.",
    draw,
    ("performance", "recovery", "blame"),
    follows=("seeds",),
    about="stage",
)
