"""The dashboard as an ASGI application."""

import gc
from collections.abc import Sequence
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
from kdrift_dashboard.render.documents import ASSETS, SecurityHeaders, document, joined, script_hash
from kdrift_dashboard.web.access import Guard, Viewers
from kdrift_dashboard.web.callbacks import connect
from kdrift_dashboard.web.downloads import download_route
from kdrift_dashboard.web.signin import signin_routes

PLOTLY = Path(plotly.__file__).parent / "package_data" / "plotly.min.js"
PLOTLY_URL = f"/plotly-{plotly.__version__}.js"
YEAR_SECONDS = 365 * 24 * 3600


def _plotly(_: Request) -> Response:
    # With this hint Chromium compiles it in the background, and not while the page waits.
    script = b"//# allFunctionsCalledOnLoad\n" + PLOTLY.read_bytes()
    return Response(script, headers={"Cache-Control": f"max-age={YEAR_SECONDS}"}, media_type="text/javascript")


def create_app(api_url: str, allowed_hosts: Sequence[str]) -> ASGIApp:
    """The dashboard of the API at `api_url`, answering to these host names (without ports)."""
    style, script = (joined(sorted(ASSETS.glob(pattern))) for pattern in ("*.css", "*.js"))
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
    viewers, caches = Viewers(api_url), Caches()
    connect(dash, caches)
    # A full collection would walk all that Dash and Plotly have imported, and hold up a click for 50 ms.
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
            Middleware(Guard, viewers=viewers),
        ],
    )
