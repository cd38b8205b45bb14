"""(F) The part of the rise in the task's loss that each layer and each filter is to blame for."""

from typing import Any

import numpy as np
from dash import html
from dash.development.base_component import Component

from kdrift_core.findings.location import admitted
from kdrift_core.results import Result
from kdrift_core.results.blame import BLAME
from kdrift_core.results.drift import MODEL_DRIFT
from kdrift_core.results.filters import layer_sizes
from kdrift_dashboard.charts.filter_columns import FilterColumns
from kdrift_dashboard.charts.samples import lit_filters, lit_marks, lit_tags
from kdrift_dashboard.figures import Trace, axis, colour_bar, graph, hover, named_ticks
from kdrift_dashboard.scene import Scene
from kdrift_dashboard.states import ROUNDING, nothing_to_compare, unchanged, weights_kept
from kdrift_dashboard.theme import scale
from kdrift_dashboard.view import Changes, Point, View
from kdrift_dashboard.widgets import caption, filter_tag, swatches
from kdrift_dashboard.wording import number

SMALLEST_LIMIT = 0.005
"""Loss at the ends of the colour scale, so that where nothing changed, nothing looks alarming."""
FILTERS_NAMED = 6
KEYS_NAMED = 3


def instead(scene: Scene) -> Component | None:
    """Where nothing has moved, no job is needed to tell."""
    if (state := nothing_to_compare(scene)) is not None or not weights_kept(scene):
        return state
    return _blameless(scene)


def _blameless(scene: Scene) -> Component:
    return unchanged("Nothing to blame", f"The loss of {scene.selection.task} has not moved, through any filter.")


def draw(scene: Scene) -> list[Component | None]:
    """A row for each layer: its sum as a bar, beside its filters as a heat map."""
    blame, theme = scene.result(BLAME), scene.theme
    rows, sizes = _rows(scene, blame), layer_sizes(blame)
    if np.nanmax(np.abs([*blame["blame"], *(value for _, value in rows), blame["loss_rise"]])) < ROUNDING:
        return [_blameless(scene)]
    layer, channel = scene.selection.layer, scene.selection.filter
    channel = channel if channel is not None and channel < sizes.get(layer or "", 0) else None
    columns = FilterColumns(scene, max(sizes.values()))
    figure = graph(
        "blame",
        theme,
        [_bars(scene, rows), *_cells(scene, blame, columns), *_lit(scene, sizes, columns)],
        (scene.selection.run, scene.task, columns.span),
        xaxis=axis(theme, "Blame of the layer (loss)", domain=[0, 0.24], zeroline=True, fixedrange=True, nticks=5),
        xaxis2=columns.axis() | {"domain": [0.27, 1]},
        yaxis=axis(theme, heading="Layer", range=[len(rows) - 0.5, -0.5], showgrid=False, fixedrange=True)
        | named_ticks([name for name, _ in rows], 28, 26),
        shapes=[*_extents(scene, sizes), *_outlines(scene, blame, columns, channel)],
    )
    worst = [index for index in np.argsort(-blame["blame"])[:FILTERS_NAMED] if blame["blame"][index] > 0]
    tags = [html.Span("Most blamed", className="muted"), *(filter_tag(scene, blame, index) for index in worst)]
    colours = {"harm": theme.change[-1], "help": theme.change[0], "unused": theme.missing}
    key = caption(
        f"The training loss changed by {number(blame['loss_rise'], '+.3f')}, "
        f"of which {number(blame['remainder'], '.3f')} is not accounted for",
        *swatches(colours),
    )
    tools = [columns.controls(), html.Div(tags, className="chips blamed") if worst else None]
    return [html.Div(tools, className="tools"), lit_tags(scene), figure, key]


def _rows(scene: Scene, blame: Result) -> list[tuple[str, float]]:
    """The layers, then what has no filters. With the remainder they add up to the rise in loss."""
    order = np.argsort(-np.abs(blame["other_blame"]), kind="stable")
    rows = list(zip(blame["layers"], blame["layer_blame"], strict=True))
    rows += [(blame["other_names"][index], blame["other_blame"][index]) for index in order[:KEYS_NAMED]]
    if len(order) > KEYS_NAMED:
        rows.append(("other parameters", blame["other_blame"][order[KEYS_NAMED:]].sum()))
    return [*rows, (admitted(scene.manifest), blame["new_classes"])] if abs(blame["new_classes"]) > 1e-6 else rows


def _bars(scene: Scene, rows: list[tuple[str, float]]) -> Trace:
    values, places = np.array([value for _, value in rows]), np.arange(len(rows))
    bars = {"type": "bar", "name": "layers", "orientation": "h", "x": values, "y": places, "customdata": places}
    marker = {"color": [scene.theme.harm if value > 0 else scene.theme.gain for value in values]}
    texts = (f"{name}\nBlame {number(value)}" for name, value in rows)
    return bars | {"marker": marker, "width": min(0.7, 0.07 * len(rows))} | hover(*texts)


def _table(blame: Result) -> np.ndarray:
    """`[layer, channel]`, NaN where a filter is unused or beyond the end of its layer."""
    values = np.full((len(blame["layers"]), blame["filter_channel"].max() + 1), np.nan)
    values[blame["filter_layer"], blame["filter_channel"]] = blame["blame"]
    return values


def _cells(scene: Scene, blame: Result, columns: FilterColumns) -> list[Trace]:
    theme, table = scene.theme, _table(blame)
    channel, sizes = columns.leaders(table), np.bincount(blame["filter_layer"])
    values = np.take_along_axis(table, channel, axis=1)
    unused = np.where(np.isnan(values) & (channel < sizes[:, None]), 1, np.nan)
    limit = max(float(np.abs(np.nan_to_num(blame["blame"])).max()), SMALLEST_LIMIT)
    grid = {"type": "heatmap", "x": columns.centres, "xaxis": "x2", "hoverongaps": False}
    cells = {
        "name": "filters",
        "z": values.round(5),
        "zmin": -limit,
        "zmax": limit,
        "colorscale": scale(theme.change),
        "colorbar": colour_bar("Blame of the filter (loss)", nticks=5),
        "hovertemplate": "Filter %{x}<br>Blame %{z:.4f}<extra></extra>",
    }
    if columns.group > 1:
        cells["customdata"] = [row[: -(-size // columns.group)] for row, size in zip(channel, sizes, strict=True)]
        cells["hovertemplate"] = "Filter %{customdata}<br>Blame %{z:.4f}<extra></extra>"
    grey = {"z": unused, "colorscale": scale((theme.missing,) * 2), "showscale": False, "hoverinfo": "skip"}
    return [grid | grey, grid | cells] if (unused == 1).any() else [grid | cells]


def _lit(scene: Scene, sizes: dict[str, int], columns: FilterColumns) -> list[Trace]:
    lit = [(layer, channel) for layer, channel in lit_filters(scene) if layer in sizes and channel in columns.channels]
    x, y = [channel for _, channel in lit], [list(sizes).index(layer) - 0.5 for layer, _ in lit]
    return [lit_marks(scene, x, y, xaxis="x2")] if lit else []


def _extents(scene: Scene, sizes: dict[str, int]) -> list[dict[str, Any]]:
    """A frame round each layer's filters, which tells a filter with no blame from the end of the layer."""
    path = "".join(f"M-0.5,{row - 0.5}H{size - 0.5}V{row + 0.5}H-0.5Z" for row, size in enumerate(sizes.values()))
    return [{"type": "path", "xref": "x2", "path": path, "line": {"color": scene.theme.line, "width": 1}}]


def _outlines(scene: Scene, blame: Result, columns: FilterColumns, channel: int | None) -> list[dict[str, Any]]:
    if scene.selection.layer not in blame["layers"]:
        return []
    row, theme = blame["layers"].index(scene.selection.layer), scene.theme
    box = {"type": "rect", "y0": row - 0.5, "y1": row + 0.5}
    band = box | {"xref": "x domain", "x0": 0, "x1": 1, "layer": "below", "line": {"width": 0}, "fillcolor": theme.tint}
    if channel is None:
        return [band]
    return [band, box | columns.extent(channel) | {"xref": "x2", "line": {"color": theme.accent}}]


def pick(scene: Scene, marks: list[Point]) -> Changes:
    """A cell is a filter, and a layer's bar that layer."""
    layers, mark = scene.result(BLAME)["layers"], marks[0]
    if mark.cell is not None:
        table = _table(scene.result(BLAME))
        columns = FilterColumns(scene, table.shape[1])
        return columns.choose(layers[mark.cell[0]], columns.leaders(table)[mark.cell])
    return {"layer": layers[mark.custom]} if mark.custom < len(layers) else {}


VIEW = View(
    key="blame",
    letter="F",
    title="Blame",
    hint="How much of the rise in the task's loss comes from the change in each layer and each filter.",
    usage="Click a cell.",
    draw=draw,
    size=(9, 580),
    needs=(BLAME,),
    watches=lambda scene: [scene.job(MODEL_DRIFT)],
    follows=("cluster", "layer", "span", "filter"),
    about="stage",
    instead=instead,
    pick=pick,
)
