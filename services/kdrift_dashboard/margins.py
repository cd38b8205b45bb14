"""Estimates the margins that a figure's labels need.

Plotly widens a margin that is too small by itself, but it then draws the figure a second time.
"""

import html
import math
from typing import Any

# All sizes are in pixels, and suit the font of `figures.graph`.
EDGE = 8
TOP = 14
AXIS_TITLE = 20
TEXT_LINE = 24
TICK = 15
CHARACTER = 5.7
COLOUR_BAR = 82


def margins(traces: list[dict[str, Any]], layout: dict[str, Any]) -> dict[str, int]:
    """Plotly's `margin`, with room for horizontal tick labels, axis titles and a colour bar.

    Slanted labels and legends are left to Plotly.
    """
    room = {"l": 0, "r": 0, "b": 0}
    for name, axis in layout.items():
        if not name.startswith(("xaxis", "yaxis")) or not axis.get("visible", True):
            continue
        if name.startswith("xaxis"):
            side = "b"
            pixels = TEXT_LINE
        else:
            side = "r" if axis.get("side") == "right" else "l"
            pixels = _label_width(axis)
        if axis.get("title"):
            pixels += AXIS_TITLE
        room[side] = max(room[side], pixels)
    if any(_has_colour_bar(trace) for trace in traces):
        room["r"] = COLOUR_BAR
    has_headings = any(note.get("yref") == "paper" for note in layout.get("annotations", ()))
    return {side: EDGE + pixels for side, pixels in room.items()} | {"t": TEXT_LINE if has_headings else TOP}


def _label_width(axis: dict[str, Any]) -> int:
    """The width of a vertical axis's longest tick label. Labels that Plotly chooses count as two characters."""
    longest = max([2, *(len(html.unescape(label)) for label in axis.get("ticktext", ()))])
    return math.ceil(TICK + CHARACTER * longest)


def _has_colour_bar(trace: dict[str, Any]) -> bool:
    return trace.get("showscale", True) and ("colorbar" in trace or "colorbar" in trace.get("marker", {}))
