"""What all figures share. They are plain dicts: validating graph objects costs more than drawing them."""

import html
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from dash import dcc
from dash import html as tags
from dash.development.base_component import Component

from kdrift_dashboard.margins import margins
from kdrift_dashboard.theme import FONT, Theme
from kdrift_dashboard.wording import percent, shorten

Trace = dict[str, Any]
FADED = 0.15
"""The opacity of what is not selected."""
MANY = 20
"""Beyond this many tasks, stages or layers, a mark or a line for each would hide the others."""


def plain(text: str) -> str:
    """Users' text for a label. Plotly reads tags in labels, so all such text must pass through here."""
    return html.escape(text, quote=False)


def hover(*texts: str) -> Trace:
    """The attributes that give each mark one of these texts as its tooltip, with newlines kept."""
    return {"hovertext": [plain(text).replace("\n", "<br>") for text in texts], "hoverinfo": "text"}


def csv_column(names: Iterable[str], places: np.ndarray) -> dict[str, Any]:
    """An entry of a trace's `meta["columns"]`: in the CSV file, each mark has the name at its place."""
    return {"names": [plain(name) for name in names], "places": places}


def axis(theme: Theme, title: str = "", /, **overrides: Any) -> dict[str, Any]:
    """A quiet axis. Without a title, a `heading` names its column in the figure's CSV file."""
    return {
        "title": {"text": plain(title), "standoff": 6, "font": {"size": 11}} if title else None,
        "gridcolor": theme.grid,
        "linecolor": theme.line,
        "zeroline": False,
        "zerolinecolor": theme.missing,
        "automargin": True,
        "ticklabelstandoff": 3,
    } | overrides


def named_ticks(names: Sequence[str], most: int = 12, length: int = 14) -> dict[str, Any]:
    """Ticks that name the positions 0, 1, 2 and so on, thinned to at most `most`."""
    places = range(0, len(names), math.ceil(len(names) / most) or 1)
    ticks = {"tickvals": list(places), "ticktext": [plain(shorten(names[place], length)) for place in places]}
    # Plotly passes over `names`. They are for the figure's CSV file.
    return ticks | {"names": [plain(name) for name in names]}


def named_cells(theme: Theme, names: Sequence[str], title: str = "", length: int = 14) -> dict[str, Any]:
    """An axis of a large heat map. `%{x}` in a tooltip is the name, so that no cell needs a text of its own."""
    aliases = {str(place): plain(shorten(name, length)) for place, name in enumerate(names)}
    ticks = {"labelalias": aliases, "tickformat": "d", "tick0": 0, "dtick": math.ceil(len(names) / 8)}
    return axis(theme, title, showgrid=False, names=[plain(name) for name in names], **ticks)


def level(value: float, colour: str, across: str = "x") -> dict[str, Any]:
    """A dashed line of reference that spans the whole of the axis `across`."""
    other = "y" if across == "x" else "x"
    ends = {f"{across}ref": "paper", f"{across}0": 0, f"{across}1": 1, f"{other}0": value, f"{other}1": value}
    return ends | {"type": "line", "layer": "between", "line": {"color": colour, "width": 1, "dash": "3px,3px"}}


def stage_band(theme: Theme, stage: int | None) -> list[dict[str, Any]]:
    """The ground behind the chosen stage, on an axis of all stages."""
    band = {"type": "rect", "yref": "paper", "y0": 0, "y1": 1, "layer": "below", "line": {"width": 0}}
    return [] if stage is None else [band | {"x0": stage - 0.25, "x1": stage + 0.25, "fillcolor": theme.tint}]


def accuracy_axis(theme: Theme) -> dict[str, Any]:
    """The axis of `accuracy_line`. Around a level line it would otherwise go beyond 100."""
    return axis(theme, "Accuracy (%)", fixedrange=True, nticks=5, autorangeoptions={"clipmax": 100})


def accuracy_line(name: str, stage_names: Sequence[str], accuracy: np.ndarray, line: dict[str, str]) -> Trace:
    """`accuracy[stage]` in percent. A point's `customdata` is its stage."""
    texts = (f"{stage}\n{name} {percent(value)}" for stage, value in zip(stage_names, accuracy, strict=True))
    stages = np.arange(len(accuracy))
    return {
        "name": name,
        "x": stages,
        "y": 100 * accuracy,
        "customdata": stages,
        "mode": "lines+markers",
        "cliponaxis": False,
        "line": line | {"width": 1.5},
        "marker": {"size": 6 if len(stages) <= MANY else 3},
    } | hover(*texts)


def titled(title: str, figure: Component, share: float = 1) -> Component:
    """One of several figures side by side, which takes this share of their width."""
    return tags.Div([tags.H3(title), figure], className="titled", style={"flex": f"{share} 1 0"})


def colour_bar(title: str, **overrides: Any) -> dict[str, Any]:
    """A slim colour bar."""
    heading = {"text": title, "side": "right", "font": {"size": 11}}
    return {"title": heading, "thickness": 8, "outlinewidth": 0, "xpad": 6, "ypad": 0} | overrides


def ring(theme: Theme, x: float, y: float, size: int = 19, **overrides: Any) -> Trace:
    """The circle around the mark that is selected."""
    marker = {"symbol": "circle-open", "size": size, "color": theme.accent, "line": {"width": 2}}
    trace = {"x": [x], "y": [y], "mode": "markers", "marker": marker, "name": "selected"}
    return trace | {"hoverinfo": "skip", "cliponaxis": False} | overrides


def as_shape(ring: Trace) -> dict[str, Any]:
    """A `ring` for axes with set ranges. Plotly moves a shape without drawing the traces again."""
    radius, line = ring["marker"]["size"] / 2, {"color": ring["marker"]["color"], "width": 2}
    shape = {"type": "circle", "line": line}
    for side in "xy":
        place = {"ref": ring.get(f"{side}axis", side), "anchor": ring[side][0], "sizemode": "pixel"}
        shape |= {side + name: value for name, value in (place | {"0": -radius, "1": radius}).items()}
    return shape


def graph(
    name: str,
    theme: Theme,
    traces: list[Trace],
    revision: object,
    tools: Sequence[str] = (),
    key: Mapping[str, str] | None = None,
    **layout: Any,
) -> Component:
    """A figure that fills its place. Its zoom lasts for as long as `revision` stays the same.

    `key` has the colours, by meaning, that the panel explains beside it. Its SVG file gets them as a legend.
    """
    defaults = {
        "font": {"family": FONT, "size": 11, "color": theme.muted},
        "paper_bgcolor": theme.panel,
        "plot_bgcolor": theme.panel,
        "margin": margins(traces, layout),
        "showlegend": False,
        "hovermode": "closest",
        "hoverlabel": {
            "bgcolor": theme.panel,
            "bordercolor": theme.line,
            "align": "left",
            "font": {"family": FONT, "size": 12, "color": theme.text},
        },
        "modebar": {"bgcolor": theme.panel, "color": theme.missing, "activecolor": theme.accent},
        "uirevision": repr(revision),
        # Plotly passes over this. Under `meta`, it would draw the whole figure again each time.
        "key": [(plain(text), colour) for text, colour in (key or {}).items()],
    }
    config: Any = {
        "displaylogo": False,
        "displayModeBar": "hover" if tools else False,
        "modeBarButtons": [list(tools)],
        "showTips": False,
        # Plotly takes any two quick clicks for a double one, which must then leave a figure without zoom as it is.
        "doubleClick": "reset",
    }
    figure = {"data": traces, "layout": defaults | layout}
    return dcc.Graph(id=f"graph-{name}", figure=figure, config=config)
