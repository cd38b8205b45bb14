"""The columns of a heat map of filters: one for each, or one for each group of neighbours in a wide layer."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from dash.development.base_component import Component

from kdrift_dashboard.figures import axis
from kdrift_dashboard.scene import Scene
from kdrift_dashboard.view import Changes
from kdrift_dashboard.widgets import menu

SPAN = 512
"""More filters would be under two pixels wide."""
GROUPS = 256
ALL = "all"


@dataclass(frozen=True)
class FilterColumns:
    """For `width` filters side by side. A group stands for its member of the largest magnitude."""

    scene: Scene
    width: int

    @property
    def _spans(self) -> dict[str, range]:
        spans = [range(self.width)[first : first + SPAN] for first in range(0, self.width, SPAN)]
        return {f"{span[0]}-{span[-1]}": span for span in spans} if len(spans) > 1 else {}

    @property
    def span(self) -> str | None:
        """The name of the part in sight; None for the whole."""
        return self.scene.selection.span if self.scene.selection.span in self._spans else None

    @property
    def channels(self) -> range:
        """Those in sight."""
        return self._spans.get(self.span or ALL, range(self.width))

    @property
    def group(self) -> int:
        """The number of filters in a column."""
        return 1 if len(self.channels) <= SPAN else math.ceil(self.width / GROUPS)

    @property
    def centres(self) -> np.ndarray:
        """`[column]`, on an axis of channels."""
        return np.array(self.channels[:: self.group]) + (self.group - 1) / 2

    def leaders(self, values: np.ndarray) -> np.ndarray:
        """`[row, column]`: the channel that each cell shows, given `values[row, channel]`."""
        channels, group = self.channels, self.group
        sizes = np.nan_to_num(np.abs(values[:, channels.start : channels.stop]), nan=-1)
        sizes = np.pad(sizes, ((0, 0), (0, -len(channels) % group)), constant_values=-1)
        return sizes.reshape(len(values), -1, group).argmax(axis=2) + np.array(channels[::group])

    def extent(self, channel: int) -> dict[str, float]:
        """The edges of the column that holds a channel, as a shape has them."""
        first = channel - channel % self.group
        return {"x0": first - 0.5, "x1": first + self.group - 0.5}

    def axis(self) -> dict[str, Any]:
        """The axis of channels."""
        channels = self.channels
        title = "Filter" if self.group == 1 else f"Filter (each cell shows the largest of {self.group})"
        ticks = {"tickformat": "d", "dtick": 1 if len(channels) <= 32 else None}
        return axis(self.scene.theme, title, showgrid=False, range=[channels[0] - 0.5, channels[-1] + 0.5], **ticks)

    def choose(self, layer: str, channel: int) -> Changes:
        """The change that selects a filter and leaves the columns as they are."""
        return {"layer": layer, "filter": int(channel), "span": self.span}

    def controls(self) -> Component | None:
        """What chooses between all filters in groups and some of them singly."""
        return menu("span", [ALL, *self._spans], self.span or ALL) if self._spans else None
