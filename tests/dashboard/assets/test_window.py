"""What depends on the window: copied links, which panels come first, and screen sizes. In Chromium."""

import numpy as np
import pytest
from playwright.sync_api import expect

RANGE = "plot => plot._fullLayout.xaxis.range"


def test_a_copied_link_restores_defaults_scrolling_and_zoom(tab, new_tab, client, tiny, worst):
    tab.page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    tab.open(run=tiny, task="T1")
    drift, whole = client.result(tiny, "model_drift", "T1"), tab.plot("model").evaluate(RANGE)
    tab.page.mouse.move(*tab.pixel("model", drift["x"][10], drift["y"][10]))
    tab.page.mouse.down()
    tab.page.mouse.move(*tab.pixel("model", drift["x"][30], drift["y"][30]), steps=3)
    tab.page.mouse.up()
    tab.panel("model").evaluate("panel => scrollBy(0, panel.getBoundingClientRect().top + 300)")
    tab.page.get_by_role("button", name="Copy link").click()
    zoomed, link = tab.plot("model").evaluate(RANGE), tab.page.evaluate("navigator.clipboard.readText()")
    assert np.ptp(zoomed) < 0.6 * np.ptp(whole)

    other = new_tab(tab.url, tab.token)
    other.open()
    other.page.goto(link)
    assert other.plot("model").evaluate(RANGE) == pytest.approx(zoomed, rel=1e-4)
    assert other.selection["stage"] == tab.page.locator("select[data-key=stage]").input_value()
    assert other.panel("model").bounding_box() == pytest.approx(tab.panel("model").bounding_box(), abs=2)


def test_the_server_learns_what_is_out_of_sight_before_any_scrolling(tab, tiny):
    tab.open(run=tiny, task="T1")
    expect(tab.page.locator("[aria-busy]")).to_have_count(0)
    with tab.page.expect_response(lambda response: '"choose"' in (response.request.post_data or "")) as reply:
        tab.page.keyboard.press("t")
    drawn = reply.value.json()["response"]["reply"]["data"]["answer"]["updates"]
    assert "panel-verdict" in drawn
    assert "panel-gallery" not in drawn


def test_nothing_overflows_a_laptop_and_figures_fill_a_large_monitor(tab, tiny):
    tab.open(run=tiny)
    for width, height in ((1366, 768), (2560, 1440)):
        tab.page.set_viewport_size({"width": width, "height": height})
        tab.page.wait_for_function(
            """() => [...document.querySelectorAll(".graph")].every(
                (graph) => graph.querySelector(".main-svg")?.width.baseVal.value === graph.clientWidth)"""
        )
        assert tab.page.evaluate("document.documentElement.scrollWidth") <= width
        assert tab.page.locator("#grid").bounding_box()["width"] > 0.95 * width
