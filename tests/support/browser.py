"""Real Chromium on a real dashboard."""

import shutil
import time
from base64 import b64decode
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from urllib.parse import parse_qsl, urlencode, urlsplit

import httpx
import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from tests.support.programs import give_up
from tests.support.servers import free_port, wait_until_up

TIMEOUT_MILLISECONDS = 30_000

_DASHBOARD = """
import uvicorn; from kdrift_dashboard.app import create_app
uvicorn.run(create_app({api!r}, ["127.0.0.1"]), host="127.0.0.1", port={port}, access_log=False)
"""
_PIXEL = """(plot, [x, y, across, up]) => {
    const box = plot.getBoundingClientRect(), axes = plot._fullLayout;
    return [box.x + axes[across]._offset + axes[across].l2p(x), box.y + axes[up]._offset + axes[up].l2p(y)];
}"""


def serve_dashboard(deployment):
    """Start the dashboard as a process of a deployment, and return its address."""
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    process = deployment.start("dashboard", _DASHBOARD.format(api=deployment.url, port=port))
    log = deployment.folder / "dashboard.log"
    wait_until_up(process, lambda: httpx.get(f"{url}/healthz").raise_for_status(), log)
    return url


@contextmanager
def chromium():
    """The system's Chromium, or else Playwright's. Without one the test is skipped, or fails in CI."""
    expect.set_options(timeout=TIMEOUT_MILLISECONDS)
    with sync_playwright() as playwright:
        installed = map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))
        path = next(filter(None, installed), playwright.chromium.executable_path)
        if not Path(path).exists():
            give_up("No browser: install Chromium, or run `playwright install chromium`.")
        browser = playwright.chromium.launch(executable_path=path)
        yield browser
        browser.close()


def pixels(image):
    """What an <img> with a data URL holds."""
    return np.asarray(Image.open(BytesIO(b64decode(image.get_attribute("src").split(",")[1]))))


class Tab:
    """One page of the dashboard, which notes every console error and every request."""

    def __init__(self, page, url, token):
        self.page, self.url, self.token = page, url, token
        self.errors, self.requests = [], []
        page.set_default_timeout(TIMEOUT_MILLISECONDS)
        page.on("console", lambda message: message.type == "error" and self.errors.append(message.text))
        page.on("pageerror", lambda error: self.errors.append(str(error)))
        page.on("request", lambda request: self.requests.append(request.url))

    def open(self, **selection):
        """Sign in by a link, as the command line does, and wait until every panel has content."""
        destination = urlencode({"next": f"/?{urlencode(selection)}"})
        self.page.goto(f"{self.url}/login?{destination}#token={self.token}", wait_until="commit")
        self.page.locator("main:not([aria-busy]) :is(#page > *, .panel > header)").filter(visible=True).first.wait_for()

    @property
    def selection(self):
        """The keys of the URL."""
        return dict(parse_qsl(urlsplit(self.page.url).query))

    def expect_selection(self, **keys):
        """Wait until the URL has these values; None stands for an absent key."""
        self.page.wait_for_function(
            "keys => Object.entries(keys).every(([k, v]) => new URL(location).searchParams.get(k) === v)",
            arg=keys,
        )

    def panel(self, key):
        return self.page.locator(f"#panel-{key}")

    def plot(self, name):
        """A figure, once it is drawn."""
        plot = self.page.locator(f"main:not([aria-busy]) #graph-{name}:not([aria-busy]) .js-plotly-plot:has(.main-svg)")
        plot.wait_for()
        return plot

    def traces(self, name, trace):
        """The traces of a figure that have a name or a type."""
        return [t for t in self.plot(name).evaluate("p => p.data") if trace in (t.get("name"), t.get("type"))]

    def pixel(self, name, x, y, axes=("xaxis", "yaxis")):
        """Where a point of a figure is on the screen, after scrolling the figure into sight."""
        self.plot(name).evaluate("plot => plot.scrollIntoView({block: 'center'})")
        return self.plot(name).evaluate(_PIXEL, [float(x), float(y), *axes])

    def point(self, name, x, y, axes=("xaxis", "yaxis")):
        """Move the mouse onto a mark until its tooltip shows: a figure that is being drawn ignores it."""
        deadline = time.monotonic() + TIMEOUT_MILLISECONDS / 1000
        while time.monotonic() < deadline:
            left, top = self.pixel(name, x, y, axes)
            self.page.mouse.move(left, top)
            self.page.wait_for_timeout(100)
            if self.plot(name).locator(".hovertext").count():
                return left, top
        pytest.fail(f"The figure {name} has no mark at ({x}, {y}).")

    def click(self, name, x, y, axes=("xaxis", "yaxis")):
        """Click a mark with the mouse."""
        self.page.mouse.click(*self.point(name, x, y, axes))

    def lasso(self, name, corners):
        """Drag the mouse round a polygon given in the figure's coordinates."""
        first, *rest = (self.pixel(name, x, y) for x, y in corners)
        self.page.mouse.move(*first)
        self.page.mouse.down()
        for corner in [*rest, first]:
            self.page.mouse.move(*corner, steps=4)
        self.page.mouse.up()
