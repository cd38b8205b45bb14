"""The parts of a figure of model drift, for one run and for runs side by side."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from kdrift_core.results import Result
from kdrift_dashboard.figures import MANY, Trace, axis, colour_bar, hover, named_ticks, plain, ring
from kdrift_dashboard.scene import Scene
from kdrift_dashboard.theme import scale, translucent
from kdrift_dashboard.wording import number, shorten

SPLITS = ("Train", "Test")
LEVELS = 14
LOSS_FLOOR = 1e-4
"""Contours are spaced by the logarithm of the loss, which may be exactly 0."""
HEADROOM = 5
"""The colours end at this multiple of the checkpoints' highest loss."""
MAX_LABELS = 10


def plane_axes(scene: Scene, drift: Result) -> tuple[dict[str, Any], dict[str, Any]]:
    """Across and up, for a plane, a line or a point."""
    theme, loss = scene.theme, axis(scene.theme, "Cross-entropy", rangemode="tozero")
    if drift["dimensions"] == 0:
        return axis(theme, **named_ticks(scene.stages_on_offer, 6)), loss
    titles = [
        f"Direction {index + 1} ({number(share, '.0%')} of variance)" for index, share in enumerate(drift["explained"])
    ]
    if drift["dimensions"] == 1:
        return axis(theme, titles[0]), loss
    across, up = (
        axis(theme, title, range=[values[0], values[-1]], showgrid=False, showline=True, mirror=True)
        for title, values in zip(titles, (drift["x"], drift["y"]), strict=True)
    )
    return across, up


def _levels(drift: Result) -> tuple[float, float]:
    level = np.log10(np.maximum(drift["loss"][np.isfinite(drift["loss"])], LOSS_FLOOR))
    # The loss can explode in a corner, which would leave no contours where the checkpoints are.
    ceiling = np.log10(HEADROOM * np.nanmax([LOSS_FLOOR, *drift["true_loss"].flat, *drift["plane_loss"].flat]))
    return level.min(), max(min(level.max(), ceiling), level.min() + 1e-3)


def landscape(scene: Scene, drift: Result, split: int, beside: Sequence[Result] = ()) -> list[Trace]:
    """The loss as contours or a curve. The contours' levels also suit the planes that stand `beside` it."""
    theme, loss = scene.theme, np.where(np.isfinite(drift["loss"]), drift["loss"], np.nan)
    if drift["dimensions"] == 0 or np.isnan(loss[split]).all():
        return []
    if drift["dimensions"] == 1:
        curve = {"x": drift["x"], "y": loss[split, 0], "mode": "lines", "hoverinfo": "skip"}
        return [curve | {"name": "landscape", "line": {"color": theme.missing, "width": 2}}]
    level = np.log10(np.maximum(loss, LOSS_FLOOR))
    spans = [_levels(each) for each in (drift, *beside) if np.isfinite(each["loss"]).any()]
    low, high = np.min(spans), np.max(spans)
    ticks, step = np.linspace(low, high, 9)[1::2], (high - low) / LEVELS
    digits = ".3g" if high - low < 0.5 else ".2g"
    labels = [number(float(format(10**tick, digits)), "g") for tick in ticks]
    contour = {
        "type": "contour",
        "name": "landscape",
        "x": drift["x"],
        "y": drift["y"],
        "z": level[split].round(5),
        "meta": {"z": "log10 of the loss", "series": f"{SPLITS[split]} landscape"},
        "contours": {"start": low + step, "end": high - step / 2, "size": step},
        "colorscale": scale(theme.loss),
        "line": {"color": translucent(theme.text, 0.16), "width": 0.6},
        "showscale": split == 1,
        "colorbar": colour_bar("Cross-entropy (log scale)", tickvals=ticks, ticktext=labels),
        "connectgaps": False,
        "hoverinfo": "skip",
    }
    return [contour]


def _inwards(x: np.ndarray, across: np.ndarray) -> np.ndarray:
    """Labels that stay inside the plane, and in its middle do not lean on one another."""
    fifths = np.linspace(across[0], across[-1], 6)
    return np.array(["top right", "top center", "top left"])[np.digitize(x, fifths[[1, 4]])]


def checkpoints(scene: Scene, drift: Result, split: int) -> list[Trace]:
    """The path from the task's own stage, with a ring round the chosen one."""
    theme, dimensions, stages = scene.theme, drift["dimensions"], np.array(scene.stages)
    x = drift["position"][stages, 0] if dimensions else np.arange(len(stages))
    y = drift["position"][stages, 1] if dimensions == 2 else drift["true_loss"][split, stages]
    texts = [
        f"{scene.stage_names[stage]}\nTrue loss {number(drift['true_loss'][split, stage])}\n"
        f"Plane loss {number(drift['plane_loss'][split, stage])}\n"
        f"Off the plane by {number(drift['off_plane'][stage], '.3g')}"
        for stage in stages
    ]
    named = [
        plain(shorten(name, 12)) if len(stages) <= MAX_LABELS or stage in (stages[0], stages[-1]) else ""
        for stage, name in zip(stages, scene.stages_on_offer, strict=True)
    ]
    later = len(stages) - 1
    path = {
        "name": "checkpoints",
        "meta": {"series": f"{SPLITS[split]} checkpoints"},
        "x": x,
        "y": y,
        "customdata": stages,
        "mode": "lines+markers+text" if dimensions == 2 else "markers+text",
        "text": [f"\N{NO-BREAK SPACE}{name}\N{NO-BREAK SPACE}" for name in named],
        "textposition": _inwards(x, drift["x"]) if dimensions == 2 else "top left",
        "textfont": {"color": theme.text},
        "line": {"color": theme.text, "width": 1},
        "marker": {
            "symbol": ["star"] + ["circle"] * later,
            "size": [15, *(np.linspace(7, 12, later) if later <= MANY else np.linspace(3, 6, later))],
            "color": [theme.gain] + [theme.harm] * later,
            "opacity": 1,
            "line": {"color": theme.panel, "width": 1 if later <= MANY else 0},
        },
        "cliponaxis": dimensions == 2,
    } | hover(*texts)
    chosen = [ring(theme, x[place], y[place], 20) for place in np.flatnonzero(stages == scene.stage)]
    return [*chosen, path]
