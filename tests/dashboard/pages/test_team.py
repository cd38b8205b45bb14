"""The list of runs, a run's labels, the queue and the account in Chromium, on a server with no worker."""

import pytest
from playwright.sync_api import expect

from kdrift_core.client import Client
from kdrift_core.errors import ServerError
from kdrift_dashboard.pages.run_list import CHOOSER_SIZE, PAGE_SIZE
from kdrift_store.queue import leases
from kdrift_store.store import Store
from tests.dashboard.lab import Person, upload_copy
from tests.dashboard.odd_runs import record, unchanged


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return record(unchanged, tmp_path_factory.mktemp("team") / "run")


@pytest.fixture(scope="module")
def ada(lab):
    return Person(lab, "ada", "member")


@pytest.fixture(scope="module")
def bob(lab):
    return Person(lab, "bob", "member")


def button(place, name):
    return place.get_by_role("button", name=name, exact=True)


def test_runs_are_searched_filtered_paged_and_chosen(new_tab, lab_url, ada, bob, folder):
    sweep = [upload_copy(ada, folder, name=f"sweep {number}") for number in range(PAGE_SIZE + 2)]
    ada.edit(sweep[0], project="replay", tags=["best"])
    foreign = upload_copy(bob, folder, name="sweep of bob")
    tab = new_tab(lab_url, ada.token)
    tab.open()
    page, names = tab.page, tab.page.locator(".runs tbody a")
    expect(page.locator("#user")).to_have_text("adamember")
    page.get_by_placeholder("Search runs").fill("SWEEP")
    page.keyboard.press("Enter")
    tab.expect_selection(find="SWEEP")
    expect(names).to_have_text([run.name for run in ada.runs(search="sweep")[:PAGE_SIZE]])
    page.get_by_title("Next page").click()
    expect(names).to_have_text(["sweep 2", "sweep 1", "sweep 0"])
    page.reload()
    button(page, "best").click()
    tab.expect_selection(find="SWEEP", tag="best", page=None)
    expect(names).to_have_text(["sweep 0"])
    page.go_back()
    expect(page.locator(".pager")).to_contain_text("Page 2 of 2")
    button(page, "Mine").click()
    expect(page.locator(".runs header")).to_contain_text(f"{PAGE_SIZE + 2} runs")
    tab.open(project="none such", page=99)
    button(page, "Show all runs").click()
    tab.expect_selection(project=None)

    names.filter(has_text="sweep of bob").click()
    button(page, "sweep of bob").click()
    expect(page.locator(".chooser .entry")).to_have_count(CHOOSER_SIZE)
    page.get_by_placeholder("Search runs").fill("replay")
    page.keyboard.press("Enter")
    expect(page.locator(".chooser .entry")).to_have_count(1)
    page.locator(".chooser .entry").click()
    tab.expect_selection(run=sweep[0], form=None, find=None)
    expect(page.locator(".about")).to_contain_text("replay")
    for run in sweep:
        ada.delete(run)
    bob.delete(foreign)


def test_the_owner_edits_and_deletes_a_run(new_tab, lab_url, ada, folder):
    run = upload_copy(ada, folder)
    tab = new_tab(lab_url, ada.token)
    tab.open(run=run)
    page = tab.page
    button(page, "Edit").click()
    page.get_by_label("Project").fill("replay")
    page.get_by_label("Tags").fill("a, b\n\n c ")
    page.get_by_label("Owner").fill("nobody")
    ada.edit(run, notes="written meanwhile")
    for _ in range(2):
        page.wait_for_event("requestfinished")
    button(page, "Save").click()
    expect(page.get_by_role("alert")).to_contain_text("nobody")
    page.get_by_label("Owner").fill("ada")
    button(page, "Save").click()
    expect(page.locator(".about .chip")).to_have_text(["a, b", "c"])
    expect(page.get_by_role("alert")).to_be_empty()
    assert (ada.run(run).project, ada.run(run).notes) == ("replay", "written meanwhile")

    button(page, "Delete").click()
    button(page.get_by_role("dialog"), "No").click()
    button(page, "Delete").click()
    assert ada.run(run)
    button(page.get_by_role("dialog"), "Yes, delete").click()
    tab.expect_selection(run=None)
    assert run not in [found.id for found in ada.runs()]


def test_the_queue_shows_each_job_with_buttons_for_those_who_may_use_them(new_tab, lab, lab_url, ada, bob, folder):
    run = upload_copy(ada, folder, name="queued up")
    bob.request(run, "model_drift", "T1", grid=5)
    tab = new_tab(lab_url, bob.token)
    tab.open(run=run, task="T1", form="edit")
    page = tab.page
    expect(page.locator(".about")).to_contain_text("Only its owner or an admin can change it")
    expect(tab.panel("model")).to_contain_text("Queued")
    expect(page.get_by_role("button", name="Cancel")).to_have_count(0)

    page.get_by_role("link", name="Queue", exact=True).click()
    expect(page.get_by_label("Workers")).to_contain_text("None is running")
    bob.request(run, "model_drift", "T1", grid=5)
    expect(page.get_by_label("Queued").locator("tbody tr").first).to_contain_text("model_drift grid=5T1bobCancel")
    expect(button(page, "Cancel")).to_have_count(1)
    with Store(lab.settings) as store:
        job = leases.claim(store).job
        leases.renew(store, job, 0.5)
        expect(page.get_by_label("Running")).to_contain_text("50%about")
        leases.fail(store, job, "Out of memory")
    expect(page.get_by_label("Failed")).to_contain_text("Out of memory")
    button(page, "Retry").click()
    button(page.get_by_label("Queued"), "Cancel").wait_for()
    page.get_by_label("Queued").locator("tr", has_text="grid=5").get_by_role("link").click()
    tab.expect_selection(run=run, task="T1", **{"model_drift.grid": "5"})
    button(tab.panel("model"), "Cancel").click()
    expect(tab.panel("model")).to_contain_text("Cancelled")


def test_an_admin_adds_a_user_whose_token_is_shown_once(new_tab, lab, lab_url):
    tab = new_tab(lab_url, lab.token)
    tab.open()
    page = tab.page
    page.get_by_title("Your account").click()
    for name, complaint in (("two words", "no spaces"), ("admin", "There is a user named admin"), ("cleo", "")):
        page.get_by_label("New user").fill(name)
        button(page, "Add").click()
        expect(page.get_by_role("alert")).to_contain_text(complaint)
    page.get_by_label("Tokens of cleo").get_by_label("New token").fill("desk")
    button(page, "Create").click()
    cleo = Client(lab.url, token := page.locator(".secret code").inner_text())
    assert cleo.me().role == "member"
    page.go_back()
    expect(page.get_by_label("Tokens of admin")).to_be_visible()
    assert token not in page.content()
    row = page.get_by_label("Users").locator("tr", has_text="cleo")
    button(row, "viewer").click()
    expect(button(row, "viewer")).to_have_attribute("aria-pressed", "true")

    own = new_tab(lab_url, token)
    own.open(section="account", user="admin")
    expect(own.page.locator(".sheet h2")).to_have_text(["Tokens of cleo"])
    expect(own.page.locator("#user")).to_have_text("cleoviewer")
    button(own.page, "Revoke").click()
    button(own.page, "Yes, revoke").click()
    expect(own.page.get_by_label("Paste your token")).to_be_visible()
    assert "401" in own.errors.pop()
    with pytest.raises(ServerError, match="revoked"):
        cleo.me()

    button(row, "Remove").click()
    button(page, "Yes, remove").click()
    expect(row).to_have_count(0)
