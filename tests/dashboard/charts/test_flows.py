"""The layout of the label-drift diagram."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from kdrift_dashboard.charts.flows import Sankey


@given(arrays(int, (3, 25), elements=st.integers(0, 4)), arrays(int, 25, elements=st.integers(0, 2)))
def test_flows_fill_their_nodes_exactly_and_rows_never_overlap(rows, kinds):
    sankey = Sankey(rows, kinds)
    assert (sankey.tops[:, 1:] > (sankey.tops + sankey.sizes)[:, :-1]).all()
    for row in range(rows.max() + 1):
        middle = [(f.start, f.size) for f in sankey.flows if (f.column, f.source) == (1, row)]
        arriving = [(f.end, f.size) for f in sankey.flows if (f.column, f.target) == (0, row)]
        for side in (middle, arriving):
            covered = [top + step for top, size in side for step in range(size)]
            assert covered == pytest.approx(sankey.tops[1, row] + np.arange((rows[1] == row).sum()))
