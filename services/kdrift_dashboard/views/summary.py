"""(A) The run's configuration and every scalar metric."""

import numpy as np
from dash import html
from dash.development.base_component import Component

from kdrift_core.numerics.metrics import METRICS
from kdrift_core.results import Result
from kdrift_core.results.predictions import PERFORMANCE
from kdrift_dashboard.scene import Scene
from kdrift_dashboard.states import job_notice
from kdrift_dashboard.view import View
from kdrift_dashboard.widgets import facts
from kdrift_dashboard.wording import percent, points, setting


def draw(scene: Scene) -> list[Component | None]:
    """Headline numbers above the metrics and the configuration. The latter needs no job."""
    manifest, performance = scene.manifest, scene.optional(PERFORMANCE)
    declared = len(manifest.tasks) - len(scene.ended)
    config = [
        ("scenario", manifest.scenario),
        ("tasks", f"{len(scene.ended)}" + (f" (+{declared} not ended)" if declared else "")),
        ("stages", str(len(manifest.stages))),
        *((name, setting(value)) for name, value in scene.source.config.items()),
    ]
    columns = [html.Div(facts(config), className="scroll config")]
    if performance is None:
        return [job_notice(scene, "performance", "Metrics"), html.Div(columns, className="columns")]
    metrics = [
        (html.Span(metric.title, title=f"{name}: {metric.definition}"), _written(name, performance[name]))
        for name, metric in METRICS.items()
    ]
    columns.append(html.Div(facts(metrics), className="scroll metrics"))
    return [_headlines(scene, performance), html.Div(columns, className="columns")]


def _written(name: str, value: float) -> str:
    return percent(value) if "accuracy" in name else points(value)


def _headlines(scene: Scene, performance: Result) -> Component:
    numbers = [(METRICS["final_accuracy"].title, percent(performance["final_accuracy"]), "")]
    if scene.manifest.scenario == "class" and scene.ended:
        given = performance["accuracy_given_task"][scene.manifest.task_ends[-1], : len(scene.ended)]
        numbers.append(("Given the task", percent(float(np.mean(given))), ""))
    forgetting = performance["forgetting"]
    numbers.append(("Mean forgetting", points(forgetting), "harm" if forgetting > 0 else ""))
    tiles = [
        html.Div([html.Strong(value, className=style), html.Span(name, className="muted")])
        for name, value, style in numbers
    ]
    return html.Div(tiles, className="headlines")


VIEW = View(
    key="summary",
    letter="A",
    title="Run",
    hint="Configuration and metrics. Point at a metric for its definition.",
    draw=draw,
    size=(4, 300),
    extras=("performance",),
)
