"""Room for a figure's labels. Plotly finds out for itself when it is too little, but then draws the figure twice."""

import html
import math
from typing import Any

EDGE = 8
TITLE = 20
LINE = 24
TICK = 15
CHARACTER = 5.7
COLOUR_BAR = 82
"""In pixels, for the font of `figures.graph`."""


def margins(traces: list[dict[str, Any]], layout: dict[str, Any]) -> dict[str, int]:
    """For level labels, titles and a colour bar. Slanted labels and legends are left to Plotly."""
    room = {"l": 0, "r": 0, "b": 0}
    for name, axis in layout.items():
        if name[1:5] != "axis" or not axis.get("visible", True):
            continue
        side = "b" if name[0] == "x" else axis.get("side", "left")[0]
        longest = max([2, *(len(html.unescape(label)) for label in axis.get("ticktext", ()))])
        labels = LINE if side == "b" else math.ceil(TICK + CHARACTER * longest)
        room[side] = max(room[side], labels + TITLE * bool(axis.get("title")))
    if any(trace.get("showscale", True) and "colorbar" in trace | trace.get("marker", {}) for trace in traces):
        room["r"] = COLOUR_BAR
    headed = any(note.get("yref") == "paper" for note in layout.get("annotations", ()))
    return {side: EDGE + pixels for side, pixels in room.items()} | {"t": LINE if headed else 14}
