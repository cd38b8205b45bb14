"""What the views of subnetworks share."""

import math
from collections.abc import Sequence

import numpy as np
from dash.development.base_component import Component

from kdrift_core.results import Result
from kdrift_core.run.manifest import Manifest
from kdrift_dashboard.figures import MANY, colour_bar, graph, named_cells
from kdrift_dashboard.scene import Scene
from kdrift_dashboard.theme import scale

MAX_WRITTEN = 10
"""A larger matrix has its numbers in the tooltip alone."""


def has_masks(manifest: Manifest) -> bool:
    """Whether a run gets the views of masks."""
    return manifest.has_masks


def has_impressions(manifest: Manifest) -> bool:
    """Whether a run gets the view of impressions."""
    return manifest.has_impressions


def has_subnetworks(manifest: Manifest) -> bool:
    """Whether a run has the analysis `subnetworks`."""
    return manifest.has_subnetworks


def entries(result: Result, layer: int) -> str:
    """What a layer's masks count, in the singular."""
    return "weight" if result["per_weight"][layer] else "unit"


def similarity_map(
    name: str, scene: Scene, values: np.ndarray, names: Sequence[str], chosen: Sequence[int], title: str
) -> Component:
    """A square matrix of values from 0 to 1, with the `chosen` rows outlined."""
    theme = scene.theme
    cells = {
        "type": "heatmap",
        "z": values.astype(float).round(3),
        "zmin": 0,
        "zmax": 1,
        "xgap": int(len(names) <= MANY),
        "ygap": int(len(names) <= MANY),
        "colorscale": scale(theme.loss),
        "colorbar": colour_bar(title, nticks=3),
        "texttemplate": "%{z:.2f}" if len(names) <= MAX_WRITTEN else "",
        "hovertemplate": "%{y} and %{x}<br>%{z:.3f}<extra></extra>",
        "hoverongaps": False,
    }
    side = named_cells(theme, names) | {"fixedrange": True, "dtick": math.ceil(len(names) / MAX_WRITTEN)}
    frame = {"type": "rect", "x0": -0.5, "x1": len(names) - 0.5, "line": {"color": theme.accent, "width": 1.5}}
    return graph(
        name,
        theme,
        [cells],
        scene.selection.run,
        xaxis=side,
        yaxis=side | {"autorange": "reversed"},
        shapes=[frame | {"y0": row - 0.5, "y1": row + 0.5} for row in chosen],
    )
