"""What restoring filters to the task's own stage brings back, by ranking, and what it costs the other tasks."""

from typing import Any

import numpy as np
from dash import html
from dash.development.base_component import Component

from kdrift_core.findings.verdict import verdict
from kdrift_core.results import Result
from kdrift_core.results.blame import BLAME
from kdrift_core.results.predictions import PERFORMANCE
from kdrift_core.results.recovery import RECOVERY
from kdrift_dashboard.figures import Trace, axis, graph, hover, level, plain, titled
from kdrift_dashboard.scene import Scene
from kdrift_dashboard.states import nothing_to_compare, notice
from kdrift_dashboard.view import Changes, Point, View
from kdrift_dashboard.widgets import caption
from kdrift_dashboard.wording import count, percent, shorten

RANKINGS = {
    "reranked": ("Blame, re-ranked", "solid", "circle"),
    "blame": ("Blame", "4px,3px", "circle-open"),
    "weight_change": ("Weight change", "solid", "square"),
    "saliency": ("Saliency", "solid", "diamond"),
    "information": ("Information drift", "solid", "triangle-up"),
    "chance": ("Random", "2px,2px", "x-thin-open"),
}
"""Each one's title, dash and symbol."""
MAX_LINES = 10
COSTLIEST = 4
DASHES = ("solid", "12px,3px", "6px,3px", "2px,2px", "8px,2px,2px,2px")
"""Among many tasks, colours come round."""


def instead(scene: Scene) -> Component | None:
    """Curves of a task that lost nothing would show only noise."""
    if (state := nothing_to_compare(scene)) is not None or (performance := scene.optional(PERFORMANCE)) is None:
        return state
    found = verdict(scene.manifest, performance, scene.task, scene.stage or 0, scene.optional(RECOVERY), None)
    if found.cause != "none":
        return None
    kept = found.after >= found.before
    detail = f"{scene.selection.task} has lost {'no accuracy' if kept else 'no more than sampling noise'}."
    return notice("good" if kept or found.is_good_news else "inapplicable", "Nothing to restore", detail)


def draw(scene: Scene) -> list[Component | None]:
    """The chosen task under every ranking, beside every task under the first."""
    blame, theme = scene.result(BLAME), scene.theme
    curves, before = blame["restoration"], 100 * blame["before"]
    colours = (theme.accent, theme.accent, theme.stages[3], theme.stages[1], theme.classes[5], theme.missing)
    rankings = []
    for place, (name, colour) in enumerate(zip(blame["rankings"], colours, strict=True)):
        title, dash, symbol = RANKINGS[name]
        style = {"line": {"color": colour, "dash": dash, "width": 1.3 if place else 2.5}, "marker": {"symbol": symbol}}
        rankings.append(_curve(scene, title, place, scene.task) | style)
    tasks = _tasks(scene)
    dashed = {"shapes": [level(before, theme.text)]}
    figures = [
        titled(f"{scene.selection.task}, by ranking", _graph(scene, "rankings", rankings, before, **dashed), 1.25),
        titled("Every task, by re-ranked blame", _graph(scene, "tasks", tasks, 100 * curves[0, 0, scene.task])),
    ]
    fewer = (blame["reranked"].sum(axis=1) < blame["counts"]).any()
    return [
        html.Div(figures, className="columns"),
        caption(
            f"Dashed line: {percent(blame['before'])} at {scene.stages_on_offer[0]}",
            f"Ranked on {count(len(blame['train_sample']), 'training sample')}, "
            f"scored on {count(len(blame['test_sample']), 'test sample')}",
            "Re-ranking takes fewer filters where more would not help" if fewer else None,
            f"Lines: this task, and the {COSTLIEST} that lose most" if curves.shape[2] > MAX_LINES else None,
        ),
    ]


def _tasks(scene: Scene) -> list[Trace]:
    """Of many tasks, the chosen one and those that restoring costs the most have a line; the rest are dots."""
    blame = scene.result(BLAME)
    curves, tasks = blame["restoration"][0], np.arange(blame["restoration"].shape[2])
    named, dashes = tasks, ("solid",) * len(tasks)
    if len(tasks) > MAX_LINES:
        costly = np.argsort(curves[-1] - curves[0], kind="stable")
        named = np.array([scene.task, *costly[costly != scene.task][:COSTLIEST]])
        dashes = DASHES
    traces = [
        _curve(scene, scene.manifest.tasks[task].name, 0, task)
        | {"line": {"color": scene.task_colour(task), "width": 2.5 if task == scene.task else 1.3, "dash": dash}}
        | {"customdata": [task] * len(curves)}
        for task, dash in zip(named.tolist(), dashes, strict=False)
    ]
    if others := [
        _curve(scene, scene.manifest.tasks[task].name, 0, task) for task in np.setdiff1d(tasks, named).tolist()
    ]:
        dots = {key: np.concatenate([curve[key] for curve in others]) for key in ("x", "y", "hovertext")}
        dots["customdata"] = np.setdiff1d(tasks, named).repeat(len(curves))
        marker = {"color": scene.theme.missing, "size": 4, "opacity": 0.4}
        traces.append(others[0] | dots | {"name": f"{len(others)} others", "mode": "markers", "marker": marker})
    return traces


def _curve(scene: Scene, name: str, ranking: int, task: int) -> Trace:
    blame = scene.result(BLAME)
    accuracy = blame["restoration"][ranking, :, task]
    counts = blame["counts"] if ranking else blame["reranked"].sum(axis=1)
    texts = (f"{name}\n{percent(a)} with {count(n, 'filter')} restored" for a, n in zip(accuracy, counts, strict=True))
    line = {"name": plain(shorten(name, 18)), "x": _shares(blame), "y": 100 * accuracy}
    return line | {"mode": "lines+markers", "cliponaxis": False} | hover(*texts)


def _shares(blame: Result) -> np.ndarray:
    """In percent. Counts are rounded up, so in a small network these are well above the `fractions` asked for."""
    return (100 * blame["counts"] / max(1, np.isfinite(blame["blame"]).sum())).round(1)


def _graph(scene: Scene, name: str, traces: list[Trace], include: float, **layout: Any) -> Component:
    theme, ticks = scene.theme, np.unique(_shares(scene.result(BLAME)))
    return graph(
        name,
        theme,
        # The first is drawn last, and so on top.
        [trace for trace in reversed(traces) if np.isfinite(trace["y"]).any()],
        (scene.selection.run, scene.task, scene.stage),
        xaxis=axis(theme, "Filters restored (%)", tickvals=ticks, tickangle=0, showgrid=False, fixedrange=True),
        yaxis=axis(theme, "Test accuracy (%)", fixedrange=True, autorangeoptions={"include": [include + 3]}),
        showlegend=True,
        legend={"traceorder": "reversed"},
        **layout,
    )


def pick(scene: Scene, marks: list[Point]) -> Changes:
    """A point of a task's curve is that task, at the same stage."""
    task = marks[0].custom
    return {"task": scene.ended[task], "stage": scene.selection.stage} if task in range(len(scene.ended)) else {}


VIEW = View(
    key="restoration",
    letter="",
    title="Restoration",
    hint="The highest-ranked filters are put back as they were at the task's own stage. A good ranking rises early.",
    draw=draw,
    size=(8, 340),
    needs=(BLAME,),
    extras=("recovery",),
    watches=lambda scene: [scene.job(PERFORMANCE)],
    about="stage",
    instead=instead,
    pick=pick,
)
