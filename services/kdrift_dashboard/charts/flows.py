"""The geometry of a Sankey diagram whose rows keep their place from column to column.

Plotly's own Sankey trace has no axes, so it can neither share one with a bar chart nor hold rows level.
"""

import math
from typing import NamedTuple

import numpy as np

NODE_WIDTH = 0.09
"""Columns are 1 apart."""
SMALLEST_ROW = 0.05
GAP = 0.04
"""Both as shares of the rows' total height."""
SPOTS = (0.3, 0.7)


class Flow(NamedTuple):
    """The samples of one kind that go from a row of one column to a row of the next."""

    column: int
    source: int
    target: int
    kind: int
    size: int
    start: float
    end: float
    """Where its upper edge leaves and arrives."""

    def outline(self) -> str:
        """Its closed SVG path."""
        back = _curve(self.column, self.start + self.size, self.end + self.size)[::-1]
        return "M{}C{} {} {}L{}C{} {} {}Z".format(*_curve(self.column, self.start, self.end), *back)

    def centre_line(self) -> str:
        """The part of an SVG path along its middle, from the centre of one node to that of the next."""
        start, end = self.start + self.size / 2, self.end + self.size / 2
        curve = "L{}C{} {} {}".format(*_curve(self.column, start, end))
        return f"{self.column},{start:.2f}{curve}L{self.column + 1},{end:.2f}"

    def spots(self, spacing: float) -> list[tuple[float, float]]:
        """Points on it, at most `spacing` above one another, either side of the middle, where flows cross."""
        lanes = math.ceil(self.size / spacing)
        return [
            (
                self.column + NODE_WIDTH / 2 + (1 - NODE_WIDTH) * along,
                self.start + (self.end - self.start) * along**2 * (3 - 2 * along) + self.size * (lane + 0.5) / lanes,
            )
            for along in SPOTS
            for lane in range(lanes)
        ]


def _curve(column: int, start: float, end: float) -> list[str]:
    left, third = column + NODE_WIDTH / 2, (1 - NODE_WIDTH) / 3
    return [f"{left + step * third:.3f},{y:.6g}" for step, y in enumerate((start, start, end, end))]


class Sankey:
    """Lays out `rows[column, sample]`, with y counting samples downwards. Each sample has a `kind`."""

    def __init__(self, rows: np.ndarray, kinds: np.ndarray) -> None:
        self._rows, self._kinds, self._shape = rows, kinds, (rows.max() + 1, rows.max() + 1, kinds.max() + 1)
        self.sizes = np.array([np.bincount(column, minlength=self._shape[0]) for column in rows])
        """`[column, row]`"""
        heights = self.sizes.max(axis=0)
        heights = np.maximum(heights, SMALLEST_ROW * heights.sum()) + GAP * heights.sum()
        self.height = float(heights.sum())
        self.centres = np.cumsum(heights) - heights / 2
        self.tops = self.centres - self.sizes / 2
        self.flows = [flow for column in range(len(rows) - 1) for flow in self._between(column)]

    def route(self, sample: int) -> str:
        """The SVG path along the flows that hold one sample."""
        row, kind = self._rows[:, sample].tolist(), int(self._kinds[sample])
        steps = {(column, row[column], row[column + 1], kind) for column in range(len(row) - 1)}
        return "M" + "L".join(flow.centre_line() for flow in self.flows if flow[:4] in steps)

    def _between(self, column: int) -> list[Flow]:
        # Sorted by source, then target, flows stack at both of their ends without needless crossings.
        codes = np.ravel_multi_index((self._rows[column], self._rows[column + 1], self._kinds), self._shape)
        groups, sizes = np.unique(codes, return_counts=True)
        leaving, arriving, flows = self.tops[column].tolist(), self.tops[column + 1].tolist(), []
        for source, target, kind, size in np.column_stack([*np.unravel_index(groups, self._shape), sizes]).tolist():
            flows.append(Flow(column, source, target, kind, size, leaving[source], arriving[target]))
            leaving[source] += size
            arriving[target] += size
        return flows
