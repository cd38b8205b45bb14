"""Attribution maps as pictures."""

import numpy as np

from kdrift_dashboard.charts.images import map_url


def test_a_map_is_clipped_for_display_and_left_as_it_was():
    attribution = np.random.default_rng(0).random((32, 32))
    attribution[3, 3] = 10
    spiked = np.where(attribution == 10, 1e9, attribution)
    assert map_url(spiked, None) == map_url(attribution, None) != map_url(attribution.T, None)
    assert spiked[3, 3] == 1e9
