"""The heat map of what a layer's filters have lost, for one run and for runs side by side."""

from typing import Any

import numpy as np
from dash.development.base_component import Component

from kdrift_core.results import Result
from kdrift_dashboard.figures import axis, colour_bar, filter_axis, graph, named_ticks, plain
from kdrift_dashboard.scene import Scene
from kdrift_dashboard.theme import scale
from kdrift_dashboard.widgets import caption, swatch
from kdrift_dashboard.wording import count, number

STANDARD_ERRORS = 2
"""A change within this many is drawn as none. With one, a third of all pure noise would be coloured."""
SMALLEST_LIMIT = 0.02
"""Bits at the ends of the colour scale, so that where nothing changed, nothing looks alarming."""


def colour_limit(changes: np.ndarray) -> float:
    """One scale for all these finite changes, which a few outliers do not wash out."""
    return max(float(np.percentile(np.abs(changes), 99.5)), SMALLEST_LIMIT)


def heat_map(scene: Scene, layer: str, filters: np.ndarray, limit: float, name: str = "filters") -> Component:
    """These filters of a layer by later stage, with colours that end at `limit` bits."""
    result, theme, later = scene.result("information"), scene.theme, scene.stages[1:]
    delta, error, information, chance = (
        result[name][later[0] :, filters].astype(float) for name in ("delta", "standard_error", "information", "chance")
    )
    errors = " ± %{customdata[1]:.3f}" if np.isfinite(error).any() else ""
    rows, ticks = [plain(name) for name in scene.stages_on_offer[1:]], named_ticks(scene.stages_on_offer[1:], 8, 20)
    cells = {
        "type": "heatmap",
        "x": result["filter_channel"][filters],
        "y": rows,
        "z": np.where(np.abs(delta) <= STANDARD_ERRORS * error, 0, delta).round(4),
        "zmin": -limit,
        "zmax": limit,
        "colorscale": scale(theme.change),
        "colorbar": colour_bar("Lost (bits)", nticks=5),
        "customdata": np.dstack([delta, error, information, chance]).round(3),
        "hovertemplate": "Filter %{x} at %{y}<br>Lost %{customdata[0]:.3f}" + errors + " bits<br>"
        "Holds %{customdata[2]:.3f}, and %{customdata[3]:.3f} by chance<extra></extra>",
        "hoverongaps": False,
    }
    chosen = scene.selection.filter if scene.selection.layer == layer else None
    chosen = chosen if chosen in result["filter_channel"][filters].tolist() else None
    across = filter_axis(theme, len(filters), chosen)
    return graph(
        name,
        theme,
        [cells],
        (scene.selection.run, scene.task, layer, across["range"]),
        xaxis=across,
        yaxis=axis(theme, "Stage", type="category", autorange="reversed", showgrid=False, fixedrange=True)
        | ticks
        # A position would be taken for the stage of that name, where stages are named by numbers.
        | {"tickvals": [rows[place] for place in ticks["tickvals"]]},
        plot_bgcolor=theme.missing,
        shapes=_outlines(scene, chosen),
    )


def _outlines(scene: Scene, channel: int | None) -> list[dict[str, Any]]:
    frame, later, outlines = (
        {"type": "rect", "line": {"color": scene.theme.accent, "width": 1.5}},
        scene.stages[1:],
        [],
    )
    if scene.stage is not None and scene.stage in later:
        row = later.index(scene.stage)
        outlines.append(frame | {"xref": "paper", "x0": 0, "x1": 1, "y0": row - 0.5, "y1": row + 0.5})
    if channel is not None:
        outlines.append(frame | {"yref": "paper", "y0": 0, "y1": 1, "x0": channel - 0.5, "x1": channel + 0.5})
    return outlines


def colour_key(scene: Scene, result: Result, filters: np.ndarray) -> Component:
    """What the colours of `heat_map` mean."""
    theme, known = scene.theme, np.isfinite(result["standard_error"]).any()
    noise = f"within {STANDARD_ERRORS} standard errors" if known else "no change (one batch: noise is unknown)"
    entries = {
        "forgotten": theme.change[-1],
        "gained": theme.change[0],
        noise: theme.change[len(theme.change) // 2],
        "unused or diverged": theme.missing,
    }
    return caption(
        count(len(filters), "filter"),
        *([swatch(colour), text] for text, colour in entries.items()),
        f"A filter holds at most {number(result['ceiling'], '.2f')} bits",
    )
