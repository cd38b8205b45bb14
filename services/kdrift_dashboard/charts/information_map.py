"""The heat map of what a layer's filters have lost, for one run and for runs side by side."""

from typing import Any

import numpy as np
from dash.development.base_component import Component

from kdrift_core.results import Result
from kdrift_core.results.drift import INFORMATION
from kdrift_dashboard.charts.filter_columns import FilterColumns
from kdrift_dashboard.charts.samples import lit_filters, lit_marks
from kdrift_dashboard.charts.stage_window import WINDOW, StageWindow
from kdrift_dashboard.figures import axis, colour_bar, graph, named_ticks, plain
from kdrift_dashboard.scene import Scene
from kdrift_dashboard.theme import scale
from kdrift_dashboard.widgets import caption, swatches
from kdrift_dashboard.wording import count, number

STANDARD_ERRORS = 2
"""A change within this many is drawn as none. With one, a third of all pure noise would be coloured."""
SMALLEST_LIMIT = 0.02
"""Bits at the ends of the colour scale, so that where nothing changed, nothing looks alarming."""


def colour_limit(changes: np.ndarray) -> float:
    """One scale for all these finite changes, which a few outliers do not wash out."""
    return max(float(np.percentile(np.abs(changes), 99.5)), SMALLEST_LIMIT)


def cells_in_sight(scene: Scene, filters: np.ndarray) -> tuple[np.ndarray, np.ndarray, list[np.ndarray]]:
    """As `[stage in sight, column]`: the channel that a cell shows, the change that colours it, and its figures."""
    result, stages = scene.result(INFORMATION), StageWindow(scene).stages
    block = np.s_[stages.start : stages.stop, filters]
    figures = [result[name][block].astype(float) for name in ("delta", "standard_error", "information", "chance")]
    change = np.where(np.abs(figures[0]) <= STANDARD_ERRORS * figures[1], 0, figures[0])
    channel = FilterColumns(scene, len(filters)).leaders(change)
    change, *figures = (np.take_along_axis(values, channel, axis=1) for values in (change, *figures))
    return channel, change, figures


def heat_map(scene: Scene, layer: str, filters: np.ndarray, limit: float, name: str = "filters") -> Component:
    """The filters of a layer by stage in sight, with colours that end at `limit` bits."""
    theme, columns = scene.theme, FilterColumns(scene, len(filters))
    channel, change, figures = cells_in_sight(scene, filters)
    errors = " ± %{customdata[1]:.3f}" if np.isfinite(figures[1]).any() else ""
    names = [scene.stage_names[stage] for stage in StageWindow(scene).stages]
    rows, ticks, grouped = [plain(name) for name in names], named_ticks(names, WINDOW, 20), columns.group > 1
    cells = {
        "type": "heatmap",
        "x": columns.centres,
        "y": rows,
        "z": change.round(4),
        "zmin": -limit,
        "zmax": limit,
        "colorscale": scale(theme.change),
        "colorbar": colour_bar("Lost (bits)", nticks=5),
        "customdata": np.dstack([*figures, channel] if grouped else figures).round(3),
        "hovertemplate": f"Filter %{{{'customdata[4]' if grouped else 'x'}}}"
        " at %{y}<br>Lost %{customdata[0]:.3f}" + errors + " bits<br>"
        "Holds %{customdata[2]:.3f}, and %{customdata[3]:.3f} by chance<extra></extra>",
        "hoverongaps": False,
    }
    lit = [channel for name, channel in lit_filters(scene) if name == layer and channel in columns.channels]
    return graph(
        name,
        theme,
        [cells, lit_marks(scene, lit, [1] * len(lit), yaxis="y2")] if lit else [cells],
        (scene.selection.run, scene.task, layer, columns.span, rows),
        xaxis=columns.axis(),
        yaxis=axis(theme, "Stage", type="category", autorange="reversed", showgrid=False, fixedrange=True)
        | ticks
        # A position would be taken for the stage of that name, where stages are named by numbers.
        | {"tickvals": [rows[place] for place in ticks["tickvals"]]},
        yaxis2={"overlaying": "y", "range": [0, 1], "visible": False, "fixedrange": True},
        plot_bgcolor=theme.missing,
        shapes=_outlines(scene, layer, columns, lit),
    )


def _outlines(scene: Scene, layer: str, columns: FilterColumns, lit: list[int]) -> list[dict[str, Any]]:
    frame, stages = {"type": "rect", "line": {"color": scene.theme.accent, "width": 1.5}}, StageWindow(scene).stages
    upright = frame | {"yref": "paper", "y0": 0, "y1": 1}
    dotted = {"line": {"color": scene.theme.accent, "width": 1, "dash": "2px,2px"}}
    outlines = [upright | dotted | columns.extent(channel) for channel in lit]
    if scene.stage is not None and scene.stage in stages:
        row = stages.index(scene.stage)
        outlines.append(frame | {"xref": "paper", "x0": 0, "x1": 1, "y0": row - 0.5, "y1": row + 0.5})
    channel = scene.selection.filter
    if scene.selection.layer == layer and channel is not None and channel in columns.channels:
        outlines.append(upright | columns.extent(channel))
    return outlines


def colour_key(scene: Scene, result: Result, filters: np.ndarray) -> Component:
    """What the colours of `heat_map` mean."""
    theme, known = scene.theme, np.isfinite(result["standard_error"][scene.stages[0]]).any()
    noise = f"within {STANDARD_ERRORS} standard errors" if known else "no change (one batch: noise is unknown)"
    entries = {
        "forgotten": theme.change[-1],
        "gained": theme.change[0],
        noise: theme.change[len(theme.change) // 2],
        "unused or diverged": theme.missing,
    }
    return caption(
        count(len(filters), "filter"),
        *swatches(entries),
        f"A filter holds at most {number(result['ceiling'], '.2f')} bits",
    )
