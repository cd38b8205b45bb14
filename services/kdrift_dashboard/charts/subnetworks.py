"""The parts that the views of masks, impressions and class similarity share."""

import math
from collections.abc import Sequence

import numpy as np
from dash.development.base_component import Component

from kdrift_core.results.subnetworks import Subnetworks
from kdrift_core.run.manifest import Manifest
from kdrift_dashboard.figures import MANY, colour_bar, graph, named_cells
from kdrift_dashboard.scene import Scene
from kdrift_dashboard.theme import scale

MAX_WRITTEN = 10
"""A matrix with more rows has no room for numbers in its cells, and shows them only in tooltips."""


def has_masks(manifest: Manifest) -> bool:
    """Whether a run recorded masks."""
    return manifest.has_masks


def has_impressions(manifest: Manifest) -> bool:
    """Whether a run recorded impressions: inputs that its method synthesised in place of old data."""
    return manifest.has_impressions


def has_subnetworks(manifest: Manifest) -> bool:
    """Whether a run recorded masks or impressions."""
    return manifest.has_subnetworks


def masked_noun(result: Subnetworks, layer: int) -> str:
    """The word for what a layer's masks switch on and off."""
    return "weight" if result["per_weight"][layer] else "unit"


def similarity_map(
    name: str, scene: Scene, values: np.ndarray, names: Sequence[str], chosen_rows: Sequence[int], title: str
) -> Component:
    """A heat map of a square matrix of values from 0 to 1, with the chosen rows outlined."""
    theme = scene.theme
    gap = 1 if len(names) <= MANY else 0
    cells = {
        "type": "heatmap",
        "z": values.astype(float).round(3),
        "zmin": 0,
        "zmax": 1,
        "xgap": gap,
        "ygap": gap,
        "colorscale": scale(theme.loss),
        "colorbar": colour_bar(title, nticks=3),
        "texttemplate": "%{z:.2f}" if len(names) <= MAX_WRITTEN else "",
        "hovertemplate": "%{y} and %{x}<br>%{z:.3f}<extra></extra>",
        "hoverongaps": False,
    }
    either_axis = named_cells(theme, names) | {"fixedrange": True, "dtick": math.ceil(len(names) / MAX_WRITTEN)}
    frame = {"type": "rect", "x0": -0.5, "x1": len(names) - 0.5, "line": {"color": theme.accent, "width": 1.5}}
    return graph(
        name,
        theme,
        [cells],
        scene.selection.run,
        xaxis=either_axis,
        yaxis=either_axis | {"autorange": "reversed"},
        shapes=[frame | {"y0": row - 0.5, "y1": row + 0.5} for row in chosen_rows],
    )
