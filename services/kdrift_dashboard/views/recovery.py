"""What each intervention brings back, and how resetting blocks compares with how much they changed."""

from typing import Any

import numpy as np
from dash import html
from dash.development.base_component import Component

from kdrift_core.findings.causes import INTERVENTIONS
from kdrift_core.results import Result
from kdrift_core.results.predictions import PERFORMANCE
from kdrift_core.results.recovery import RECOVERY
from kdrift_dashboard.figures import Trace, axis, graph, hover, level, named_ticks, titled
from kdrift_dashboard.scene import Scene
from kdrift_dashboard.states import accuracy_kept, nothing_to_compare, notice
from kdrift_dashboard.theme import Theme
from kdrift_dashboard.view import View
from kdrift_dashboard.widgets import caption, swatches
from kdrift_dashboard.wording import number, percent, points

YARDSTICKS = ("before", "given_task_before", "probe_before", "probe_random")
"""These are measured on another network than the later one, so they recover nothing."""
MARGIN = 0.04


def instead(scene: Scene) -> Component | None:
    """Without a loss, every intervention would lie on one line."""
    if (state := nothing_to_compare(scene)) is not None or not accuracy_kept(scene):
        return state
    return notice("good", "Nothing to recover", f"{scene.selection.task} has lost no accuracy.")


def draw(scene: Scene) -> list[Component | None]:
    """The interventions, then resets and CKA where the network could be taken apart."""
    recovery, theme = scene.result(RECOVERY), scene.theme
    revision = (scene.selection.run, scene.task, scene.stage)
    figures = [titled("Interventions", _interventions(theme, recovery, revision), 2)]
    if recovery["blocks"]:
        figures.append(titled("Blocks reset to the task's own stage", _resets(theme, recovery, revision), 1.15))
    if recovery["layers"]:
        figures.append(titled("How alike each layer's outputs stayed", _alignment(theme, recovery, revision)))
    key = swatches(_key(theme, recovery))
    given = "The probes and chance are given the task" if scene.manifest.scenario == "class" else None
    return [html.Div(figures, className="columns"), caption("Dashed lines:", *key, given, *recovery["notes"])]


def _levels(theme: Theme) -> dict[str, str]:
    return {"before": theme.text, "after": theme.harm, "chance": theme.missing}


def _key(theme: Theme, recovery: Result) -> dict[str, str]:
    return {f"{name} {percent(recovery[name])}": colour for name, colour in _levels(theme).items()}


def _span(*accuracies: Any) -> list[float]:
    values = np.concatenate([np.ravel(part) for part in accuracies])
    return [100 * (values.min() - MARGIN), 100 * (values.max() + MARGIN)]


def _interventions(theme: Theme, recovery: Result, revision: object) -> Component:
    names, accuracy, interval = recovery["interventions"], recovery["accuracy"], recovery["interval"]
    rows, traces = np.arange(len(names)), []
    kinds = np.array(["after" if name == "after" else "yardstick" if name in YARDSTICKS else "tried" for name in names])
    for kind, colour in (("yardstick", theme.muted), ("after", theme.harm), ("tried", theme.accent)):
        own = rows[kinds == kind]
        low, high = 100 * np.abs(interval[own] - accuracy[own, None]).T
        whiskers = {"array": high, "arrayminus": low, "color": colour, "thickness": 1.5, "width": 0}
        dots = {"name": kind, "x": 100 * accuracy[own], "y": own, "mode": "markers", "error_x": whiskers}
        traces.append(dots | {"marker": {"size": 8, "color": colour}} | hover(*(_tip(recovery, row) for row in own)))
    # Plotly draws the axis that lists the values only if a trace uses it.
    traces.append({"x": [], "y": [], "yaxis": "y2"})
    titles = [INTERVENTIONS[name] for name in names]
    side = {"range": [len(names) - 0.5, -0.5], "tickvals": rows, "fixedrange": True, "tickfont": {"color": theme.text}}
    return graph(
        "interventions",
        theme,
        traces,
        revision,
        key=_key(theme, recovery),
        xaxis=axis(
            theme, "Test accuracy (%)", range=_span(interval, recovery["chance"]), showgrid=False, fixedrange=True
        ),
        yaxis=axis(theme, heading="Intervention", ticktext=titles, names=titles, **side),
        yaxis2=axis(
            theme, ticktext=[percent(value) for value in accuracy], side="right", overlaying="y", showgrid=False, **side
        ),
        shapes=[level(100 * recovery[name], colour, "y") for name, colour in _levels(theme).items()],
    )


def _tip(recovery: Result, row: int) -> str:
    name, (low, high) = recovery["interventions"][row], recovery["interval"][row]
    text = f"{INTERVENTIONS[name]}\n{percent(recovery['accuracy'][row])} ({percent(low)} to {percent(high)})"
    if name == "after" or name in YARDSTICKS:
        return text
    least, most = recovery["gain_interval"][row]
    return f"{text}\nGains {points(recovery[name] - recovery['after'])} ({points(least)} to {points(most)})"


def _resets(theme: Theme, recovery: Result, revision: object) -> Component:
    blocks, traces = recovery["blocks"], list[Trace]()
    curves = {"Up to here": recovery["reset_first"], "From here on": recovery["reset_last"][::-1]}
    for (name, accuracy), symbol, colour in zip(
        curves.items(), ("circle", "diamond"), (theme.accent, theme.stages[1]), strict=True
    ):
        texts = (f"{block}\n{name}: {percent(value)}" for block, value in zip(blocks, accuracy, strict=True))
        line = {"name": name, "x": np.arange(len(blocks)), "y": 100 * accuracy, "mode": "lines+markers"}
        style = {"line": {"color": colour, "width": 1.5}, "marker": {"size": 7, "symbol": symbol}}
        traces.append(line | style | hover(*texts))
    span = _span(*curves.values(), *(recovery[name] for name in _levels(theme)))
    return graph(
        "resets",
        theme,
        traces,
        revision,
        key=_key(theme, recovery),
        xaxis=_depth(theme, blocks),
        yaxis=axis(theme, "Test accuracy (%)", range=span, fixedrange=True),
        shapes=[level(100 * recovery[name], colour) for name, colour in _levels(theme).items()],
        showlegend=True,
        legend={"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom"},
    )


def _alignment(theme: Theme, recovery: Result, revision: object) -> Component:
    layers, cka = recovery["layers"], recovery["cka"]
    texts = (f"{layer}\nCKA {number(value)}" for layer, value in zip(layers, cka, strict=True))
    line = {"name": "cka", "x": np.arange(len(layers)), "y": cka, "mode": "lines+markers", "cliponaxis": False}
    style = {"line": {"color": theme.text, "width": 1.5}, "marker": {"size": 6 if len(layers) <= 30 else 3}}
    up = axis(theme, "Linear CKA", range=[0, 1.04], fixedrange=True)
    return graph("cka", theme, [line | style | hover(*texts)], revision, xaxis=_depth(theme, layers), yaxis=up)


def _depth(theme: Theme, names: list[str]) -> dict[str, Any]:
    across = axis(theme, range=[-0.5, len(names) - 0.5], showgrid=False, fixedrange=True, autotickangles=[0, -30])
    return across | named_ticks(names, 7, 20) | {"ticklabeloverflow": "allow", "heading": "Layers"}


VIEW = View(
    key="recovery",
    letter="",
    title="Recovery",
    hint="Accuracy after one intervention at a time, with 95% intervals; grey dots are yardsticks. "
    "A layer can change much (low CKA) and do no harm.",
    draw=draw,
    size=(12, 330),
    needs=(RECOVERY,),
    watches=lambda scene: [scene.job(PERFORMANCE)],
    about="stage",
    instead=instead,
)
