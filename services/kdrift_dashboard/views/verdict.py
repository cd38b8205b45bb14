"""What the chosen task lost, why, where, and what to try. `kdrift diagnose` prints the same sentences."""

from dash import html
from dash.development.base_component import Component

from kdrift_core.findings.verdict import NEVER_LEARNED, Verdict, verdict
from kdrift_core.results.blame import BLAME
from kdrift_core.results.predictions import PERFORMANCE
from kdrift_core.results.recovery import RECOVERY
from kdrift_dashboard.scene import Scene
from kdrift_dashboard.states import job_notice, nothing_to_compare
from kdrift_dashboard.view import View


def draw(scene: Scene) -> list[Component | None]:
    """The lost accuracy appears at once. The cause and the layers to blame follow as their jobs finish."""
    recovery = scene.optional(RECOVERY)
    blame = scene.optional(BLAME)
    finding = verdict(scene.manifest, scene.result(PERFORMANCE), scene.task, scene.stage or 0, recovery, blame)
    rows = _row("Evidence", " ".join(finding.evidence) if finding.cause else [job_notice(scene, RECOVERY)])
    if finding.has_forgotten:
        rows += _row("Where", " ".join(finding.where) if blame else [job_notice(scene, BLAME)])
    rows += _row("Try", finding.advice, style="advice")
    parts = [_heading(finding), html.P(finding.loss, className="loss"), html.Dl(rows, className="findings")]
    return [html.Div(parts, className="scroll verdict")]


def _heading(finding: Verdict) -> Component | None:
    if finding.cause is None:
        return None
    if finding.has_forgotten or finding.title == NEVER_LEARNED:
        return html.H3(finding.title, className="harm")
    return html.H3(finding.title, className="fine" if finding.is_good_news else "")


def _row(name: str, content: str | list[Component | None], style: str | None = None) -> list[Component]:
    """A term and its description, or nothing if the description is empty."""
    return [html.Dt(name), html.Dd(content, className=style)] if content else []


VIEW = View(
    key="verdict",
    letter="",
    title="Verdict",
    hint="The cause is found by intervening on the network, and measuring the accuracy regained.",
    draw=draw,
    size=(7, 260),
    needs=(PERFORMANCE,),
    extras=(RECOVERY, BLAME),
    about="stage",
    instead=nothing_to_compare,
)
