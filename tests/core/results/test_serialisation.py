"""Results as stored blobs and as JSON."""

import numpy as np

from kdrift_core.results import dump_result, jsonable, load_result


def test_a_result_survives_both_of_its_forms():
    result = {
        "a": np.array([[1.5, np.nan], [3, 4]]).T,
        "none": np.zeros((0, 2)),
        "n": float("nan"),
        "s": ["é"],
    }
    np.testing.assert_equal(load_result(dump_result(result)), result)
    assert jsonable(result) == {"a": [[1.5, 3], [None, 4]], "none": [], "n": None, "s": ["é"]}
