"""The columns of a heat map of filters: one for each filter or, in a wide layer, for each group of adjacent filters."""

import math
from dataclasses import dataclass

import numpy as np
from dash.development.base_component import Component

from kdrift_dashboard.charts.layout import Layout
from kdrift_dashboard.figures import axis
from kdrift_dashboard.scene import Scene
from kdrift_dashboard.view import Changes
from kdrift_dashboard.widgets import menu

MAX_SINGLE_FILTERS = 512
"""With more filters than this, a column for each would be under two pixels wide."""
MAX_GROUPS = 256
MAX_NUMBERED = 32
"""Up to this many filters, the axis has a tick for each."""
ALL = "all"


@dataclass(frozen=True)
class FilterColumns:
    """Maps the channels of a layer with `width` filters to columns.

    A wide layer is shown either whole, with its filters in groups, or one span of channels at a time. A group's cell
    shows the value of its filter with the largest magnitude.
    """

    scene: Scene
    width: int

    @property
    def _spans(self) -> dict[str, range]:
        """The spans that can be chosen, by names such as `512-1023`. A narrow layer has none."""
        if self.width <= MAX_SINGLE_FILTERS:
            return {}
        starts = range(0, self.width, MAX_SINGLE_FILTERS)
        spans = [range(start, min(start + MAX_SINGLE_FILTERS, self.width)) for start in starts]
        return {f"{span[0]}-{span[-1]}": span for span in spans}

    @property
    def span(self) -> str | None:
        """The name of the span that is shown, or None if the whole layer is."""
        return self.scene.selection.span if self.scene.selection.span in self._spans else None

    @property
    def channels(self) -> range:
        """The channels that are shown."""
        return self._spans.get(self.span or ALL, range(self.width))

    @property
    def group_size(self) -> int:
        """The number of filters in a column."""
        return 1 if len(self.channels) <= MAX_SINGLE_FILTERS else math.ceil(self.width / MAX_GROUPS)

    @property
    def centres(self) -> np.ndarray:
        """The middle of each column, on an axis that counts channels."""
        return np.array(self.channels[:: self.group_size]) + (self.group_size - 1) / 2

    def largest_channels(self, values: np.ndarray) -> np.ndarray:
        """`[row, column]`: the channel with the largest magnitude in each cell, given `values[row, channel]`."""
        channels = self.channels
        size = self.group_size
        # NaN and the padding of the last group become -1, so that any real magnitude wins over them.
        magnitudes = np.nan_to_num(np.abs(values[:, channels.start : channels.stop]), nan=-1)
        magnitudes = np.pad(magnitudes, ((0, 0), (0, -len(channels) % size)), constant_values=-1)
        within_group = magnitudes.reshape(len(values), -1, size).argmax(axis=2)
        return np.array(channels[::size]) + within_group

    def edges(self, channel: int) -> dict[str, float]:
        """The left and right edges of the column that holds a channel, as attributes of a Plotly shape."""
        first = channel - channel % self.group_size
        return {"x0": first - 0.5, "x1": first + self.group_size - 0.5}

    def axis(self) -> Layout:
        """The x axis, which counts channels."""
        channels = self.channels
        title = "Filter" if self.group_size == 1 else f"Filter (each cell shows the largest of {self.group_size})"
        ticks = {"tickformat": "d", "dtick": 1 if len(channels) <= MAX_NUMBERED else None}
        return axis(self.scene.theme, title, showgrid=False, range=[channels[0] - 0.5, channels[-1] + 0.5], **ticks)

    def choose(self, layer: str, channel: int) -> Changes:
        """The change that selects a filter. It repeats the span, which a change of filter would otherwise reset."""
        return {"layer": layer, "filter": int(channel), "span": self.span}

    def controls(self) -> Component | None:
        """For a wide layer, a menu that chooses the whole layer or one span."""
        return menu("span", [ALL, *self._spans], self.span or ALL) if self._spans else None
