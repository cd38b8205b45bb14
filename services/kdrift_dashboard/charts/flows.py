"""The geometry of a Sankey diagram in which each row stays at one height across all columns.

Plotly's own Sankey trace has no axes, so it can neither share an axis with a bar chart nor keep its rows level.
"""

import math
from typing import NamedTuple

import numpy as np

NODE_WIDTH = 0.09
"""The width of a node, where the distance between two columns is 1."""
MIN_ROW_SHARE = 0.05
"""The least height of a row, as a share of the height of all rows."""
GAP_SHARE = 0.04
"""The space between two rows, as a share of the height of all rows."""
HOVER_POSITIONS = (0.3, 0.7)
"""How far along a flow its hover points lie. They avoid the middle, where flows cross."""


class Flow(NamedTuple):
    """The samples of one kind that go from the row `source` in `column` to the row `target` in the next column."""

    column: int
    source: int
    target: int
    kind: int
    size: int
    """The number of samples, which is also the flow's thickness."""
    start: float
    """The y of the upper edge where the flow leaves its source."""
    end: float
    """The y of the upper edge where the flow reaches its target."""

    def outline(self) -> str:
        """The flow's ribbon as a closed SVG path."""
        upper = _bezier_points(self.column, self.start, self.end)
        lower = _bezier_points(self.column, self.start + self.size, self.end + self.size)
        return "M{}C{} {} {}L{}C{} {} {}Z".format(*upper, *reversed(lower))

    def centre_line(self) -> str:
        """A piece of an SVG path along the middle of the flow, from the centre of one node to that of the next."""
        start = self.start + self.size / 2
        end = self.end + self.size / 2
        curve = "L{}C{} {} {}".format(*_bezier_points(self.column, start, end))
        return f"{self.column},{start:.2f}{curve}L{self.column + 1},{end:.2f}"

    def hover_points(self, spacing: float) -> list[tuple[float, float]]:
        """Points that cover the flow's thickness, at most `spacing` above one another."""
        lanes = math.ceil(self.size / spacing)
        points = []
        for along in HOVER_POSITIONS:
            x = self.column + NODE_WIDTH / 2 + (1 - NODE_WIDTH) * along
            # With the control points of `_bezier_points`, y follows the smoothstep function 3t² - 2t³.
            upper_edge = self.start + (self.end - self.start) * along**2 * (3 - 2 * along)
            points += [(x, upper_edge + self.size * (lane + 0.5) / lanes) for lane in range(lanes)]
        return points


def _bezier_points(column: int, start: float, end: float) -> list[str]:
    """The four points of a cubic Bézier curve that leaves a node level at y = `start`, and arrives level at `end`."""
    left = column + NODE_WIDTH / 2
    third = (1 - NODE_WIDTH) / 3
    return [f"{left + step * third:.3f},{y:.6g}" for step, y in enumerate((start, start, end, end))]


class Sankey:
    """Places nodes and flows, given the row of each sample in each column as `rows[column, sample]`.

    Samples of different `kinds[sample]` never share a flow. The y axis points down, and one sample is 1 high.
    """

    def __init__(self, rows: np.ndarray, kinds: np.ndarray) -> None:
        self._rows = rows
        self._kinds = kinds
        self._row_count = rows.max() + 1
        self.sizes = np.array([np.bincount(column, minlength=self._row_count) for column in rows])
        """`[column, row]`: the number of samples in each node."""
        tallest = self.sizes.max(axis=0)
        heights = np.maximum(tallest, MIN_ROW_SHARE * tallest.sum()) + GAP_SHARE * tallest.sum()
        self.height = float(heights.sum())
        self.centres = np.cumsum(heights) - heights / 2
        """`[row]`: the y of each row's middle."""
        self.tops = self.centres - self.sizes / 2
        """`[column, row]`: the y of each node's upper edge."""
        self.flows = [flow for column in range(len(rows) - 1) for flow in self._flows_from(column)]

    def route(self, sample: int) -> str:
        """The SVG path along the flows that hold one sample."""
        rows = self._rows[:, sample].tolist()
        kind = int(self._kinds[sample])
        return "M" + "L".join(
            flow.centre_line()
            for flow in self.flows
            if flow.kind == kind and flow.source == rows[flow.column] and flow.target == rows[flow.column + 1]
        )

    def _flows_from(self, column: int) -> list[Flow]:
        # np.unique sorts the flows by source and then by target, so they stack at both ends without needless crossings.
        shape = (self._row_count, self._row_count, self._kinds.max() + 1)
        codes = np.ravel_multi_index((self._rows[column], self._rows[column + 1], self._kinds), shape)
        distinct_codes, sizes = np.unique(codes, return_counts=True)
        next_start = self.tops[column].tolist()
        next_end = self.tops[column + 1].tolist()
        flows = []
        for source, target, kind, size in np.column_stack([*np.unravel_index(distinct_codes, shape), sizes]).tolist():
            flows.append(Flow(column, source, target, kind, size, next_start[source], next_end[target]))
            next_start[source] += size
            next_end[target] += size
        return flows
