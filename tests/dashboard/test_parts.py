"""The parts that need no server."""

import re
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from kdrift_dashboard.charts.class_rows import class_rows
from kdrift_dashboard.charts.flows import Sankey
from kdrift_dashboard.charts.images import map_url
from kdrift_dashboard.data.cache import BoundedCache
from kdrift_dashboard.data.selection import Selection
from kdrift_dashboard.web.downloads import file_name
from kdrift_dashboard.wording import percent, points, time_left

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


def test_the_cache_drops_what_was_used_longest_ago():
    cache = BoundedCache(5, len)
    for key in ("a", "b", "a"):
        cache.put(key, key * 2)
    cache.get("b")
    cache.put("c", "cc")
    assert [cache.get(key) for key in "abc"] == [None, "bb", "cc"]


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


def test_a_hundred_tasks_make_few_rows_and_keep_the_commonest():
    tasks = [SimpleNamespace(name=f"T{t}", classes=list(range(20 * t, 20 * t + 20))) for t in range(100)]
    manifest = SimpleNamespace(tasks=tasks, class_names=lambda _: {n: f"c{n}" for n in range(2000)})
    rows = class_rows(manifest, 0, np.array([*range(-1, 2000), 19, 1999]))
    assert sorted(label for _, labels in rows for label in labels) == list(range(-1, 2000))
    assert len(rows) == 15
    assert {"c19", "other classes of T0", "classes of T99", "other tasks", "no prediction"} <= dict(rows).keys()


def test_a_map_is_clipped_for_display_and_left_as_it_was():
    attribution = np.random.default_rng(0).random((32, 32))
    attribution[3, 3] = 10
    spiked = np.where(attribution == 10, 1e9, attribution)
    assert map_url(spiked, None) == map_url(attribution, None) != map_url(attribution.T, None)
    assert spiked[3, 3] == 1e9


@given(st.text())
def test_any_run_gets_a_safe_file_name(name):
    found = file_name(name, "head.2")
    assert re.fullmatch(r"(([A-Za-z0-9]|[^\x00-\x7f])+-)*repaired\.head2\.safetensors", found)
    assert found.isprintable()


def test_a_file_name_keeps_every_script_and_fits_a_file_system():
    assert file_name('=猫 "हिंदी"/../$x', "checkpoint") == "猫-हिंदी-x-repaired.safetensors"
    assert len(file_name("猫" * 200, "head.999").encode()) < 255


def test_time_left_is_as_coarse_as_the_estimate():
    found = [time_left(seconds) for seconds in (None, 0, 12, 58, 1000, 7200)]
    assert found == ["", *(f"about {time} left" for time in ("5 s", "15 s", "1 min", "17 min", "2.0 h"))]


def test_missing_numbers_never_read_as_zero():
    assert [percent(None), points(float("nan")), points(-1e-9), points(-0.025)] == [
        "–",
        "–",
        "0.0 pp",
        "−2.5 pp",
    ]
