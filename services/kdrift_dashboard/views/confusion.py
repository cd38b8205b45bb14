"""(D) What each class of the task is taken for: at its own stage, at the chosen one, and the change between them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from dash import html
from dash.development.base_component import Component

from kdrift_core.results.predictions import LABEL_DRIFT
from kdrift_dashboard.charts.class_rows import MAX_CLASS_ROWS, Row, class_rows, row_of
from kdrift_dashboard.charts.samples import UNSEEN, of_chosen_classes
from kdrift_dashboard.figures import Trace, axis, graph, hover, named_ticks, plain
from kdrift_dashboard.scene import Scene
from kdrift_dashboard.theme import scale
from kdrift_dashboard.view import Changes, Point, View
from kdrift_dashboard.widgets import caption, stepper, swatches
from kdrift_dashboard.wording import number, percent, points, shorten

MAX_CLASSES = 20
MAX_WRITTEN = 8
"""The most columns that leave room for a number in each cell, unless the panel is maximised."""
OWN, CHOSEN, CHANGE = range(3)
GAP = 0.025


@dataclass(frozen=True)
class Tables:
    """The samples of the selected classes, each with its row and its column at the two stages."""

    sample: np.ndarray
    rows: list[Row]
    columns: list[Row]
    row: np.ndarray
    column: np.ndarray
    """`[own or chosen stage, sample]`"""

    def counts(self, among: np.ndarray | slice = slice(None)) -> np.ndarray:
        """`[own or chosen stage, row, column]`"""
        shape = len(self.rows), len(self.columns)
        cells = (self.row * shape[1] + self.column)[:, among]
        return np.array([np.bincount(part, minlength=shape[0] * shape[1]).reshape(shape) for part in cells])


def _tables(scene: Scene) -> Tables:
    drift = scene.result(LABEL_DRIFT)
    sample = np.flatnonzero(of_chosen_classes(scene, np.ones(len(drift["label"]), bool)))
    label, predicted = drift["label"][sample], drift["predicted"][[scene.stages[0], scene.stage]][:, sample]
    # Where classes must be merged, those with the most mistakes keep their own row.
    wrong = predicted != label
    weights = np.concatenate([np.unique(label), label[wrong[CHOSEN]], predicted[wrong]])
    classes = min(MAX_CLASSES, max(MAX_CLASS_ROWS, len(scene.manifest.tasks[scene.task].classes)))
    columns = class_rows(scene.manifest, scene.task, weights, classes, classes + 2)
    present, row = np.unique(row_of(columns, label), return_inverse=True)
    return Tables(sample, [columns[place] for place in present], columns, row, row_of(columns, predicted))


def draw(scene: Scene) -> list[Component | None]:
    """Three matrices that share their rows; only one at the task's own stage."""
    tables, theme = _tables(scene), scene.theme
    titles = [f"At {shorten(scene.stage_names[stage], 16)}" for stage in (scene.stages[0], scene.stage or 0)]
    titles = titles[:1] if scene.stage == scene.stages[0] else [*titles, "Change"]
    fixed, width = {"fixedrange": True, "showgrid": False}, (1 + GAP) / len(titles)
    names = [[name for name, _ in part] for part in (tables.columns, tables.rows)]
    across = axis(theme, "Predicted as", range=[-0.5, len(names[0]) - 0.5], autotickangles=[0, -90], **fixed)
    across |= named_ticks(names[0], 14, 16)
    layout: dict[str, Any] = {
        f"xaxis{place + 1 if place else ''}": across
        | {"domain": [place * width, min(1, (place + 1) * width - GAP)]}
        | ({} if place == len(titles) // 2 else {"title": None, "matches": "x2"})
        for place in range(len(titles))
    }
    heading = {"xref": "paper", "yref": "paper", "y": 1, "yanchor": "bottom", "xanchor": "center", "showarrow": False}
    key = {"0%": theme.loss[0], "100% of a class": theme.loss[-1], "worse": theme.change[-1], "better": theme.change[0]}
    figure = graph(
        "confusion",
        theme,
        [trace for place in range(len(titles)) for trace in _matrix(scene, tables, place, titles[place])],
        (scene.selection.run, scene.task),
        yaxis=axis(theme, "True class", range=[len(names[1]) - 0.5, -0.5], **fixed) | named_ticks(names[1], 14, 16),
        annotations=[
            heading | {"x": (place + 0.5) * width - GAP / 2, "text": plain(title), "font": {"color": theme.text}}
            for place, title in enumerate(titles)
        ],
        shapes=_outlines(scene, tables, min(CHOSEN, len(titles) - 1)),
        key=key,
        hoverdistance=-1,
        **layout,
    )
    steps = stepper("stage", scene.stages_on_offer, scene.stages.index(scene.stage or 0))
    return [figure, html.Div([caption(*swatches(key), "Change is in percentage points"), steps], className="tools")]


def _matrix(scene: Scene, tables: Tables, place: int, title: str) -> list[Trace]:
    theme, counts = scene.theme, tables.counts()
    totals = counts[OWN].sum(axis=1)
    amount = counts[CHOSEN] - counts[OWN] if place == CHANGE else counts[place]
    share, grid = amount / totals[:, None], {"xaxis": f"x{place + 1 if place else ''}"}
    cells = {"type": "heatmap", "name": title, "xgap": 1, "ygap": 1, "showscale": False, "hoverinfo": "skip"}
    if place == CHANGE:
        # Losing samples from the diagonal is as bad as gaining them beside it.
        harm = np.where([[row == column for column in tables.columns] for row in tables.rows], -share, share)
        limit = max(100 * np.abs(share).max(), 10)
        cells |= {"z": (100 * harm).round(2), "zmin": -limit, "zmax": limit, "colorscale": scale(theme.change)}
        cells["meta"] = {"z": "Change for the worse (pp)"}
    else:
        cells |= {"z": (100 * share).round(2), "zmin": 0, "zmax": 100, "colorscale": scale(theme.loss)}
        cells["meta"] = {"z": "Share of the true class (%)"}
    if len(tables.columns) <= MAX_WRITTEN or scene.selection.panel == VIEW.key:
        form = "+.0f" if place == CHANGE else ".0f"
        written = [[number(100 * value, form) if abs(value) > 0.005 else "0" for value in row] for row in share]
        cells |= {"text": written, "texttemplate": "%{text}", "textfont": {"size": 10}}
    # Unseen marks take the pointer, since a click on a heat map does not tell which of the three it was.
    rows, columns = np.indices(share.shape).reshape(2, -1)
    texts = (
        f"{title}: {tables.rows[row][0]} → {tables.columns[column][0]}\n"
        + (
            f"{number(amount[row, column], '+,')} of {totals[row]:,}, {points(share[row, column])}"
            if place == CHANGE
            else f"{amount[row, column]:,} of {totals[row]:,}, {percent(share[row, column])}"
        )
        for row, column in zip(rows, columns, strict=True)
    )
    tips = {"name": "cell tips", "x": columns, "y": rows, "mode": "markers", "marker": UNSEEN}
    tips["customdata"] = np.column_stack([np.full(len(rows), place), rows, columns])
    return [cells | grid, tips | grid | hover(*texts)]


def _outlines(scene: Scene, tables: Tables, place: int) -> list[dict[str, Any]]:
    """Around the cells that hold selected samples at the chosen stage."""
    held = tables.counts(np.isin(tables.sample, scene.selection.samples))[place]
    path = "".join(f"M{x - 0.5},{y - 0.5}H{x + 0.5}V{y + 0.5}H{x - 0.5}Z" for y, x in np.argwhere(held).tolist())
    line = {"color": scene.theme.accent, "width": 1.5}
    return [{"type": "path", "xref": "x2" if place else "x", "path": path, "line": line}] if path else []


def pick(scene: Scene, marks: list[Point]) -> Changes:
    """A cell is its samples; a cell of the change, those that have entered or left it."""
    tables, (place, row, column) = _tables(scene), marks[0].custom
    inside = (tables.row == row) & (tables.column == column)
    return {"samples": tables.sample[inside[OWN] ^ inside[CHOSEN] if place == CHANGE else inside[place]].tolist()}


VIEW = View(
    key="confusion",
    letter="D",
    title="Confusion",
    hint="What each class is taken for, before and after.",
    usage="Click a cell for its samples.",
    draw=draw,
    size=(6, 380),
    needs=(LABEL_DRIFT,),
    follows=("classes", "samples"),
    about="stage",
    pick=pick,
)
