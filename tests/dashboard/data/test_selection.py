"""The selection, and how it is written in the URL."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kdrift_dashboard.data.selection import Selection

names = st.none() | st.text(min_size=1)
numbers = st.sets(st.integers(0, 50_000), max_size=150).map(lambda found: tuple(sorted(found)))


@given(st.builds(Selection, names, names, names, numbers, numbers, names, st.none() | st.integers(0, 9999)))
def test_a_selection_survives_its_url(selection):
    assert Selection.parse(selection.search) == selection


def test_the_url_is_readable():
    selection = Selection(run="ab", task="T1", stage="M3", samples=(3, 7), layer="conv1", filter=0)
    assert selection.search == "?run=ab&task=T1&stage=M3&samples=3,7&layer=conv1&filter=0"
    tuned = Selection.parse("?run=ab&saliency.seed=0&model_drift.grid=21&information.alpha=2&tag=best")
    assert tuned.search == "?run=ab&tag=best&information.alpha=2.0&model_drift.grid=21"


def test_half_of_ten_thousand_samples_fit_in_a_url():
    selection = Selection().choose(samples=np.random.default_rng(0).choice(10_000, 5000, replace=False))
    assert len(selection.search) < 2000
    assert Selection.parse(selection.search) == selection


@pytest.mark.parametrize(
    "search",
    [
        "?samples=~!!",
        "?samples=~AAAA",
        "?samples=~é",
        "?page=-1&filter=x&a=b",
        "?section=x&model_drift.grid=1&information.alpha=nan",
    ],
)
def test_what_cannot_be_read_is_left_to_its_default(search):
    assert Selection.parse(search) == Selection()


def test_a_change_clears_only_what_depends_on_it():
    before = Selection("run", "T1", "M3", (1,), (5,), "conv1", 2, page=2)
    assert before.choose(task="T1") == before
    assert before.choose(stage="M2") == Selection("run", "T1", "M2", (1,), (), "conv1", 2)
    assert before.choose(task="T2") == Selection("run", "T2", layer="conv1", filter=2)
    assert before.choose(run="other") == Selection("other")
