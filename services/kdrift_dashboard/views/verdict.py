"""What the chosen task lost, why, where, and what to try. The sentences are those of `kdrift diagnose`."""

from dash import html
from dash.development.base_component import Component

from kdrift_core.findings.verdict import verdict
from kdrift_core.results.blame import BLAME
from kdrift_core.results.predictions import PERFORMANCE
from kdrift_core.results.recovery import RECOVERY
from kdrift_dashboard.scene import Scene
from kdrift_dashboard.states import job_notice, nothing_to_compare
from kdrift_dashboard.view import View


def draw(scene: Scene) -> list[Component | None]:
    """The loss at once; the cause and the layers as their jobs finish."""
    recovery, blame = scene.optional(RECOVERY), scene.optional(BLAME)
    found = verdict(scene.manifest, scene.result(PERFORMANCE), scene.task, scene.stage or 0, recovery, blame)
    forgotten = found.cause not in (None, "none")
    rows = {
        "Evidence": " ".join(found.evidence) if found.cause else [job_notice(scene, "recovery")],
        "Where": (" ".join(found.where) if blame else [job_notice(scene, "blame")]) if forgotten else "",
        "Try": found.advice,
    }
    entries = [
        entry
        for name, content in rows.items()
        if content
        for entry in (html.Dt(name), html.Dd(content, className="advice" if name == "Try" else None))
    ]
    parts = [
        html.H3(found.title, className="harm" if forgotten else "fine" * found.is_good_news) if found.cause else None,
        html.P(found.loss, className="loss"),
        html.Dl(entries, className="findings"),
    ]
    return [html.Div(parts, className="scroll verdict")]


VIEW = View(
    key="verdict",
    letter="",
    title="Verdict",
    hint="The cause is found by intervening on the network, and measuring what comes back.",
    draw=draw,
    size=(7, 260),
    needs=(PERFORMANCE,),
    extras=("recovery", "blame"),
    about="stage",
    instead=nothing_to_compare,
)
