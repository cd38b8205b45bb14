import pytest
from playwright.sync_api import expect

from tests.dashboard.odd_runs import own_heads, record
from tests.support.browser import Tab, chromium, serve_dashboard
from tests.support.deployment import deployment
from tests.support.runs import record_tiny


@pytest.fixture(scope="package")
def server(tmp_path_factory):
    with deployment("embedded", tmp_path_factory.mktemp("server")) as server:
        yield server


@pytest.fixture(scope="package")
def dashboard_url(server):
    return serve_dashboard(server)


@pytest.fixture(scope="package")
def lab(tmp_path_factory):
    """A server with no worker, whose jobs stay as tests leave them."""
    with deployment("embedded", tmp_path_factory.mktemp("lab"), worker=False) as server:
        yield server


@pytest.fixture(scope="package")
def api(lab):
    with lab.client() as client:
        yield client


@pytest.fixture(scope="package")
def lab_url(lab):
    return serve_dashboard(lab)


@pytest.fixture(scope="package")
def client(server):
    with server.client() as client:
        yield client


@pytest.fixture(scope="package")
def analysed(client):
    """Uploads a run folder, and returns its id once every job has succeeded."""

    def upload(path):
        run = client.wait(client.upload(path).id)
        assert not [job.error for job in client.jobs(run.id, state="failed")]
        return run.id

    return upload


@pytest.fixture(scope="package")
def tiny_folder(tmp_path_factory):
    return record_tiny(tmp_path_factory.mktemp("runs") / "tiny")


@pytest.fixture(scope="package")
def tiny(analysed, tiny_folder):
    return analysed(tiny_folder)


@pytest.fixture(scope="package")
def worst(client, tiny):
    """The names of the most forgotten task and of its worst stage."""
    performance = client.result(tiny, "performance")
    task = performance["task_order"][0]
    return {"task": f"T{task + 1}", "stage": f"M{performance['worst_stage'][task] + 1}"}


@pytest.fixture(scope="package")
def heads_folder(tmp_path_factory):
    return record(own_heads, tmp_path_factory.mktemp("runs") / "heads")


@pytest.fixture(scope="package")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def new_tab(browser):
    """Opens tabs, and fails the test if one logs an error or loads anything from another host."""
    tabs = []

    def open_tab(url, token):
        tabs.append(Tab(browser.new_page(viewport={"width": 1366, "height": 768}), url, token))
        return tabs[-1]

    yield open_tab
    for tab in tabs:
        tab.page.close()
        assert tab.errors == []
        assert [url for url in tab.requests if not url.startswith(f"{tab.url}/")] == []


@pytest.fixture
def read(browser):
    """Opens a file with no network, and fails the test if that logs an error or loads anything else."""
    tab = Tab(browser.new_page(offline=True), "", "")

    def open_file(path):
        tab.url = path.as_uri()
        tab.page.goto(tab.url)
        expect(tab.page.locator(".graph:not(:has(.main-svg))")).to_have_count(0)
        return tab.page

    yield open_file
    tab.page.close()
    assert tab.errors == []
    assert {url for url in tab.requests if not url.startswith("blob:")} == {tab.url}


@pytest.fixture
def tab(new_tab, dashboard_url, server):
    return new_tab(dashboard_url, server.token)
