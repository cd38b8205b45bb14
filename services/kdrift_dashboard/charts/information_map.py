"""The heat map of the information that each filter of a layer has lost. The comparison page uses it too."""

from dataclasses import dataclass

import numpy as np
from dash.development.base_component import Component

from kdrift_core.results.drift import INFORMATION, Information
from kdrift_dashboard.charts.clusters import highlight_marks, highlighted_filters
from kdrift_dashboard.charts.filter_columns import FilterColumns
from kdrift_dashboard.charts.layout import OVERLAY_AXIS, Layout
from kdrift_dashboard.charts.stage_window import WINDOW_SIZE, StageWindow
from kdrift_dashboard.figures import Trace, axis, colour_bar, graph, named_ticks, plain
from kdrift_dashboard.scene import Scene
from kdrift_dashboard.theme import scale
from kdrift_dashboard.widgets import caption, swatches
from kdrift_dashboard.wording import count, number

STANDARD_ERRORS = 2
"""A change within this many standard errors is drawn as zero. With 1, a third of all pure noise would be coloured."""
MIN_COLOUR_LIMIT = 0.02
"""The colour scale reaches at least this many bits, so that tiny changes do not get strong colours."""


@dataclass(frozen=True)
class Cells:
    """What the heat map shows. Each array is `[stage in the window, column]`, and the values are in bits."""

    channel: np.ndarray
    """The filter that each cell stands for."""
    significant_delta: np.ndarray
    """`delta`, or zero where that is within the noise. This sets the cell's colour."""
    delta: np.ndarray
    standard_error: np.ndarray
    information: np.ndarray
    chance: np.ndarray


def layer_filters(information: Information, layer: str) -> np.ndarray:
    """The indexes of a layer's filters on the filter axis. Empty if the network has no such layer."""
    if layer not in information["layers"]:
        return np.empty(0, int)
    return np.flatnonzero(information["filter_layer"] == information["layers"].index(layer))


def colour_limit(changes: np.ndarray) -> float:
    """Where the colour scale ends for these finite changes. It ignores outliers, which would make all else pale."""
    return max(float(np.percentile(np.abs(changes), 99.5)), MIN_COLOUR_LIMIT)


def visible_cells(scene: Scene, layer: str) -> Cells:
    """The cells of a layer's heat map, for the current window of stages and span of filters."""
    result = scene.result(INFORMATION)
    filters = layer_filters(result, layer)
    stages = StageWindow(scene).stages

    def in_window(values: np.ndarray) -> np.ndarray:
        return values[stages.start : stages.stop, filters].astype(float)

    delta = in_window(result["delta"])
    standard_error = in_window(result["standard_error"])
    significant_delta = np.where(np.abs(delta) <= STANDARD_ERRORS * standard_error, 0, delta)
    channel = FilterColumns(scene, len(filters)).largest_channels(significant_delta)

    def by_column(values: np.ndarray) -> np.ndarray:
        return np.take_along_axis(values, channel, axis=1)

    return Cells(
        channel=channel,
        significant_delta=by_column(significant_delta),
        delta=by_column(delta),
        standard_error=by_column(standard_error),
        information=by_column(in_window(result["information"])),
        chance=by_column(in_window(result["chance"])),
    )


def layer_columns(scene: Scene, layer: str) -> FilterColumns:
    """The columns of a layer's heat map."""
    return FilterColumns(scene, len(layer_filters(scene.result(INFORMATION), layer)))


def heat_map(scene: Scene, layer: str, limit: float, name: str = "filters") -> Component:
    """A row for each stage in the window, and a column for each filter of a layer. The colours end at ±`limit` bits."""
    theme = scene.theme
    columns = layer_columns(scene, layer)
    cells = visible_cells(scene, layer)
    stage_names = [scene.stage_names[stage] for stage in StageWindow(scene).stages]
    rows = [plain(stage_name) for stage_name in stage_names]
    trace = {
        "type": "heatmap",
        "x": columns.centres,
        "y": rows,
        "z": cells.significant_delta.round(4),
        "zmin": -limit,
        "zmax": limit,
        "colorscale": scale(theme.change),
        "colorbar": colour_bar("Lost (bits)", nticks=5),
        "hoverongaps": False,
    }
    traces = [trace | _tooltips(cells, is_grouped=columns.group_size > 1)]
    highlighted = [
        channel
        for its_layer, channel in highlighted_filters(scene)
        if its_layer == layer and channel in columns.channels
    ]
    if highlighted:
        traces.append(highlight_marks(scene, highlighted, [1] * len(highlighted), yaxis="y2"))
    ticks = named_ticks(stage_names, WINDOW_SIZE, 20)
    # Ticks are placed by name. If stages have numbers as names, Plotly would read a position as such a name.
    ticks["tickvals"] = [rows[position] for position in ticks["tickvals"]]
    return graph(
        name,
        theme,
        traces,
        (scene.selection.run, scene.task, layer, columns.span, rows),
        xaxis=columns.axis(),
        yaxis=axis(theme, "Stage", type="category", autorange="reversed", showgrid=False, fixedrange=True) | ticks,
        yaxis2=OVERLAY_AXIS,
        plot_bgcolor=theme.missing,
        shapes=_outlines(scene, layer, columns, highlighted),
    )


def _tooltips(cells: Cells, is_grouped: bool) -> Trace:
    """The attributes that give each cell its tooltip. The template refers to the entries of `values` by index."""
    values = [cells.delta, cells.standard_error, cells.information, cells.chance]
    channel = "%{x}"
    if is_grouped:
        values.append(cells.channel)
        channel = "%{customdata[4]}"
    error = " ± %{customdata[1]:.3f}" if np.isfinite(cells.standard_error).any() else ""
    lines = [
        "Filter " + channel + " at %{y}",
        "Lost %{customdata[0]:.3f}" + error + " bits",
        "Has %{customdata[2]:.3f} bits; chance level is %{customdata[3]:.3f}",
    ]
    return {"customdata": np.dstack(values).round(3), "hovertemplate": "<br>".join(lines) + "<extra></extra>"}


def _outlines(scene: Scene, layer: str, columns: FilterColumns, highlighted: list[int]) -> list[Layout]:
    """Dotted frames around the highlighted filters, and solid ones around the chosen stage and the chosen filter."""
    solid = {"type": "rect", "line": {"color": scene.theme.accent, "width": 1.5}}
    dotted = {"type": "rect", "line": {"color": scene.theme.accent, "width": 1, "dash": "2px,2px"}}
    full_height = {"yref": "paper", "y0": 0, "y1": 1}
    outlines = [dotted | full_height | columns.edges(channel) for channel in highlighted]
    stages = StageWindow(scene).stages
    if scene.stage is not None and scene.stage in stages:
        row = stages.index(scene.stage)
        outlines.append(solid | {"xref": "paper", "x0": 0, "x1": 1, "y0": row - 0.5, "y1": row + 0.5})
    channel = scene.selection.filter
    if scene.selection.layer == layer and channel is not None and channel in columns.channels:
        outlines.append(solid | full_height | columns.edges(channel))
    return outlines


def colour_key(scene: Scene, layer: str) -> Component:
    """A caption that explains the colours of `heat_map`."""
    result = scene.result(INFORMATION)
    theme = scene.theme
    is_noise_known = np.isfinite(result["standard_error"][scene.stages[0]]).any()
    no_change = (
        f"within {STANDARD_ERRORS} standard errors" if is_noise_known else "no change (one batch: noise is unknown)"
    )
    colours = {
        "forgotten": theme.change[-1],
        "gained": theme.change[0],
        no_change: theme.change[len(theme.change) // 2],
        "unused or diverged": theme.missing,
    }
    return caption(
        count(len(layer_filters(result, layer)), "filter"),
        *swatches(colours),
        f"A filter holds at most {number(result['ceiling'], '.2f')} bits",
    )
