"""The dashboard as an ASGI application."""

import gc
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any, cast

import plotly
from a2wsgi import WSGIMiddleware
from dash import Dash
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Mount, Route
from starlette.types import ASGIApp

from kdrift_dashboard.data.source import Caches
from kdrift_dashboard.pages.frame import layout
from kdrift_dashboard.render.documents import ASSETS, SecurityHeaders, concatenate, document, script_hash
from kdrift_dashboard.web.access import RequireSignIn, Viewers
from kdrift_dashboard.web.callbacks import register_callbacks
from kdrift_dashboard.web.downloads import download_route
from kdrift_dashboard.web.signin import signin_routes

PLOTLY = Path(plotly.__file__).parent / "package_data" / "plotly.min.js"
PLOTLY_URL = f"/plotly-{plotly.__version__}.js"
YEAR_SECONDS = 365 * 24 * 3600


@cache
def _plotly_script() -> bytes:
    # This first line makes Chromium compile the script in the background, so the page does not wait for that.
    return b"//# allFunctionsCalledOnLoad\n" + PLOTLY.read_bytes()


def _plotly(_: Request) -> Response:
    """Serve Plotly from the installed package. Browsers may keep it for long, since its URL names the version."""
    headers = {"Cache-Control": f"max-age={YEAR_SECONDS}"}
    return Response(_plotly_script(), headers=headers, media_type="text/javascript")


def create_app(api_url: str, allowed_hosts: Sequence[str]) -> ASGIApp:
    """The dashboard for the API at `api_url`. It answers only to the host names in `allowed_hosts` (without ports)."""
    style = concatenate(sorted(ASSETS.glob("*.css")))
    script = concatenate(sorted(ASSETS.glob("*.js")))
    hooks: Any = {
        # Dash calls this when a callback is answered with 401; reloading leads to the sign-in page.
        "request_refresh_jwt": "async () => { location.reload(); await new Promise(() => {}); }",
        "request_pre": "window.kdrift.loadPlotly",
    }
    dash = Dash(
        __name__,
        title="KnowledgeDrift",
        update_title=None,
        index_string=document("index.html", plotly=PLOTLY_URL, style=style, script=script),
        include_assets_files=False,
        hooks=hooks,
        add_log_handler=False,
        enable_mcp=False,
    )
    dash.layout = layout()
    viewers = Viewers(api_url)
    caches = Caches()
    register_callbacks(dash, caches)
    # Exempt all that Dash and Plotly have imported from garbage collection. Scanning it would delay a click by 50 ms.
    gc.freeze()
    return Starlette(
        routes=[
            Route("/healthz", lambda _: JSONResponse({"status": "ok"})),
            Route(PLOTLY_URL, _plotly),
            *signin_routes(viewers),
            download_route(caches),
            Mount("/", cast(ASGIApp, WSGIMiddleware(dash.server))),
        ],
        middleware=[
            Middleware(SecurityHeaders, script_hashes=[*dash.csp_hashes(), script_hash(script)]),
            Middleware(TrustedHostMiddleware, allowed_hosts=allowed_hosts, www_redirect=False),
            Middleware(RequireSignIn, viewers=viewers),
        ],
    )
