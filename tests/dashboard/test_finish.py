"""Downloads, keys, exact links, themes and window sizes, in Chromium."""

import csv
from xml.etree import ElementTree

import numpy as np
import pytest
from playwright.sync_api import expect

from kdrift_dashboard.render.report import render_report
from tests.dashboard.lab import upload_copy

DARK_PANEL = "rgb(21, 29, 46)"
FORMULAS = ['=1+1,"x"', "＠a\u00a0<b>&amp;", "-T"]
RANGE = "plot => plot._fullLayout.xaxis.range"


def download(page, figure, kind):
    with page.expect_download() as started:
        figure.locator(f"[data-format={kind}]").dispatch_event("click")
    return started.value


def table(file):
    with file.path().open(encoding="utf-8-sig", newline="") as lines:
        return list(csv.DictReader(lines))


def test_every_figure_comes_as_svg_and_csv(tab, client, tiny):
    tab.open(run=tiny, task="T1", stage="M3")
    expect(tab.page.locator("[aria-busy]")).to_have_count(0)
    tables, words = {}, {}
    for figure in tab.page.locator(".graph").all():
        # Chromium lets a page start ten downloads a second.
        tab.page.wait_for_timeout(220)
        image = ElementTree.parse(download(tab.page, figure, "svg").path()).getroot()
        assert image.tag.endswith("svg")
        assert image.findall(".//{*}path")
        name = figure.get_attribute("id").removeprefix("graph-")
        words[name], tables[name] = set(image.itertext()), table(download(tab.page, figure, "csv"))
    assert len(tables) >= 12
    assert all(tables.values())

    assert {"0", "1"} <= words["embedding"]
    assert {"right", "wrong"} <= words["history"]
    saliency = client.result(tiny, "saliency", "T1", "M3")
    for column, name in {"Sample": "sample", "True class": "label", "Predicted as": "predicted"}.items():
        assert [int(row[column]) for row in tables["embedding"]] == saliency[name].tolist()
    drift = client.result(tiny, "label_drift", "T1")
    ways = np.column_stack([drift["label"], *drift["predicted"][1:]])[drift["forgotten"].any(axis=0)]
    flows = [row for row in tables["labels"] if row["From stage"] == "M2"]
    written = [[int(row[name]) for name in ("True class", "From class", "To class", "Samples")] for row in flows]
    assert sorted(written) == np.column_stack(np.unique(ways, axis=0, return_counts=True)).tolist()
    accuracy = client.result(tiny, "performance")["accuracy"][:, 0]
    assert [row["Stage"] for row in tables["accuracy"]] == ["M1", "M2", "M3"]
    assert [float(row["Accuracy (%)"]) for row in tables["accuracy"]] == pytest.approx(100 * accuracy)
    cells = [float(row["log10 of the loss"]) for row in tables["model"] if row["series"] == "Test landscape"]
    loss = client.result(tiny, "model_drift", "T1")["loss"][1]
    assert 10 ** np.array(cells) == pytest.approx(loss.ravel(), abs=2e-4, rel=1e-4)


def test_names_stay_text_in_a_csv_file_and_in_its_name(tab, client, tiny, tiny_folder):
    tasks = [task.model_copy(update={"name": n}) for task, n in zip(client.manifest(tiny).tasks, FORMULAS, strict=True)]
    run = client.wait(upload_copy(client, tiny_folder, name="../é $(x);.exe", tasks=tasks)).id
    tab.open(run=run)
    tab.plot("forgetting").hover()
    with tab.page.expect_download() as started:
        tab.panel("forgetting").get_by_role("button", name="Download its data as CSV").click()
    assert started.value.suggested_filename == "é-x-exe-forgetting.csv"
    dots = [row for row in table(started.value) if row["series"] == "dots"]
    assert {row["Task"] for row in dots} == {f"'{name}" for name in FORMULAS}
    assert all(row["tooltip"].startswith(f"{row['Task']} at {row['Stage']}") for row in dots)


def test_keys_step_through_the_run_and_the_focus_stays(tab, tiny):
    page, keys = tab.page, tab.page.keyboard
    tab.open(run=tiny, task="T1", stage="M1")
    for key, task, stage in (("s", "T1", "M2"), ("Shift+S", "T1", "M1"), ("t", "T2", None), ("Shift+T", "T1", None)):
        keys.press(key)
        tab.expect_selection(task=task, stage=stage)
        expect(page.locator("[aria-busy]")).to_have_count(0)

    tab.panel("causes").get_by_title("Maximise").focus()
    keys.press("Tab")
    keys.press("ArrowDown")
    row = tab.panel("causes").locator("tbody tr").nth(1)
    expect(row).to_have_css("outline-style", "solid")
    keys.press("Enter")
    tab.expect_selection(task=row.locator("td").first.inner_text())
    expect(row).to_have_class("chosen")
    expect(row).to_be_focused()

    keys.press("v")
    expect(page.get_by_role("button", name="Maximise Run")).to_be_focused()

    keys.press("?")
    expect(page.get_by_role("dialog")).to_contain_text("Next or previous stage")
    keys.press("Escape")
    page.locator(".run-name").click()
    page.get_by_placeholder("Search runs").press_sequentially("std")
    expect(page.get_by_placeholder("Search runs")).to_have_value("std")


def test_a_filter_is_reached_without_a_pointer(tab, client, tiny):
    tab.open(run=tiny, task="T1", stage="M3", layer="conv2")
    information = client.result(tiny, "information", "T1")
    worst = information["delta"][2, information["filter_layer"] == 1].argmax()
    tab.panel("excitation").get_by_role("button", name="lost the most").press("Enter")
    expect(tab.panel("excitation")).to_contain_text(f"Filter {worst} of conv2")
    tab.page.keyboard.press("Shift+F" if worst else "f")
    tab.expect_selection(layer="conv2", filter=str(worst - 1 if worst else 1))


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


def test_a_report_remembers_the_dark_theme_and_has_the_downloads(read, client, tiny, tmp_path):
    results = {("performance", None, None): client.result(tiny, "performance")}
    (tmp_path / "report.html").write_text(render_report(client.manifest(tiny), results), "utf-8")
    page = read(tmp_path / "report.html")
    page.get_by_title("Switch between light and dark").click()
    for _ in ("switched", "reloaded"):
        for part in (".panel", ".main-svg"):
            expect(page.locator(part).first).to_have_css("background-color", DARK_PANEL)
        assert {row["Task"] for row in table(download(page, page.locator(".graph").first, "csv"))} == {"T1", "T2", "T3"}
        page.reload()
