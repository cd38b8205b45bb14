"""The views of samples and filters on a long, wide run whose results are made up."""

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.support.long_run import Size, long_run

SIZE = Size(30, {"narrow": 8, "wide": 1030}, 2000)
LAST = {"task": "T1", "stage": "M30"}
PAINTED = """(plot, [x, y]) => {
    const { xaxis, yaxis } = plot._fullLayout;
    return plot.querySelector("canvas").getContext("2d").getImageData(xaxis.l2p(x), yaxis.l2p(y), 1, 1).data[3];
}"""


@pytest.fixture(scope="module")
def run(lab, api):
    return long_run(lab.settings, api, SIZE)


@pytest.fixture
def tab(new_tab, lab, lab_url):
    return new_tab(lab_url, lab.token)


def test_the_window_moves_both_views_and_stays_under_a_click(tab, api, run):
    tab.open(run=run, **LAST)
    tab.panel("labels").get_by_title("Earlier stages").click()
    expect(tab.panel("information").locator("select[data-key=window]")).to_have_value("M9")
    forgotten = api.result(run, "label_drift", "T1")["forgotten"][[0, *range(8, 19)]].sum(axis=1)
    assert tab.traces("labels", "forgotten")[0]["y"] == forgotten.tolist()
    assert tab.traces("filters", "heatmap")[0]["y"] == [f"M{number}" for number in range(9, 20)]
    tab.click("labels", 1, forgotten[1] / 2, ("xaxis", "yaxis2"))
    tab.expect_selection(stage="M9", window="M9")
    expect(tab.panel("gallery").locator(".tally")).to_have_text(f"{forgotten[1]} forgotten samples")
    expect(tab.panel("embedding").get_by_role("button", name="Compute")).to_be_visible()
    expect(tab.panel("history").get_by_role("button", name="Show confidence")).to_be_visible()
    assert len(tab.traces("history", "predicted")[0]["x"]) == SIZE.tasks


def test_a_group_of_filters_stands_for_its_largest(tab, api, run):
    tab.open(run=run, **LAST, layer="wide")
    result = api.result(run, "information", "T1")
    delta, error = (result[name][-1, 8:] for name in ("delta", "standard_error"))
    change = np.where(np.abs(delta) <= 2 * error, 0, delta)
    leaders = [first + np.nanargmax(np.abs(change[first : first + 5])) for first in range(0, 1030, 5)]
    assert tab.traces("filters", "heatmap")[0]["z"][-1] == pytest.approx(change[leaders], abs=1e-4)
    tab.click("filters", 502, 10)
    tab.expect_selection(filter=str(leaders[100]))

    tab.panel("information").locator("select[data-key=span]").select_option("1024-1029")
    expect(tab.plot("filters").locator("g.xtick").first).to_have_text("1024")
    tab.page.mouse.move(0, 0)
    expect(tab.plot("filters").locator(".hovertext")).to_have_count(0)
    tab.click("filters", 1027, 10)
    tab.expect_selection(filter="1027", span="1024-1029")

    tab.open(run=run, **LAST, measure="blame")
    blame = api.result(run, "blame", **LAST)["blame"][8:]
    tab.click("blame", 502, 1, ("xaxis2", "yaxis"))
    tab.expect_selection(layer="wide", filter=str(500 + np.abs(blame[500:505]).argmax()))


def test_many_dots_are_painted_and_can_still_be_lassoed_clicked_and_downloaded(tab, api, run):
    tab.open(run=run, **LAST)
    saliency = api.result(run, "saliency", **LAST)
    x, y = saliency["embedding"].astype(float).round(2).T
    plot, left = tab.plot("embedding"), int(x.argmin())
    assert plot.locator(".scatterlayer .point").count() <= 1
    assert plot.evaluate(PAINTED, [x[left], y[left]]) > 100
    tab.click("embedding", x[left], y[left])
    tab.expect_selection(sample=str(saliency["sample"][left]))
    expect(plot.locator(".annotation").last).to_have_text(f"#{saliency['sample'][left]}")

    edge = np.sort(x)[np.diff(np.sort(x)[:-1]).argmax() :][:2].mean()
    (outer, bottom), top = (x.min() - 0.03 * np.ptp(x), y.min() - 0.03 * np.ptp(y)), y.max() + 0.03 * np.ptp(y)
    tab.lasso("embedding", [(outer, bottom), (outer, top), (edge, top), (edge, bottom)])
    expect(tab.panel("gallery").locator(".tally")).to_have_text(f"{(x < edge).sum():,} of 2,000 selected")
    assert 0 < tab.plot("embedding").evaluate(PAINTED, [x.max(), y[x.argmax()]]) < 100

    with tab.page.expect_download() as download:
        tab.panel("embedding").get_by_title("Download the figure as SVG").click()
    assert download.value.path().read_text().count('class="point ') == 2000
