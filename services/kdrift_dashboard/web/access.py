"""Who may use the dashboard: whoever holds a token or a session that the API accepts."""

import asyncio
import re
from urllib.parse import urlencode

from starlette.requests import HTTPConnection
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from kdrift_core.client import Client
from kdrift_core.errors import ServerError
from kdrift_core.protocol.sessions import presented_secret
from kdrift_dashboard.data.cache import BoundedCache
from kdrift_dashboard.data.viewer import Viewer

OPEN_PATHS = ("/healthz", "/login", "/logout")
VIEWER = "kdrift.viewer"
"""The key of the `Viewer` in the ASGI scope."""
MAX_VIEWERS = 256


class Viewers:
    """Asks the API about every request's secret, and keeps one client for each secret that it accepts."""

    def __init__(self, api_url: str) -> None:
        self._api_url = api_url
        self._clients: BoundedCache[Client] = BoundedCache(MAX_VIEWERS)

    async def identify(self, secret: str | None) -> Viewer | None:
        """The holder of a token or a session, or None. Raises `ServerError` if the API cannot say."""
        # Given a blank token, a Client would use the login of the account that runs this process.
        if not secret or not re.fullmatch(r"[!-~]{1,512}", secret):
            return None
        # Not on Starlette's threads: an API in this process needs those to answer.
        return await asyncio.to_thread(self._ask, secret)

    def _ask(self, secret: str) -> Viewer | None:
        known = self._clients.get(secret)
        # To wait out one user's rate limit would hold threads that all viewers share.
        client = known or Client(self._api_url, secret, rate_waits=0, direct=True)
        try:
            return Viewer(client.me(), self._clients.put(secret, client))
        except ServerError as error:
            if known is None:
                client.close()
            if error.status in (401, 403):
                return None
            raise


class Guard:
    """Denies every request but those to `OPEN_PATHS` unless it has a good secret and our own origin."""

    def __init__(self, app: ASGIApp, viewers: Viewers) -> None:
        self._app, self._viewers = app, viewers

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = None if scope["type"] == "lifespan" else await self._refusal(HTTPConnection(scope))
        await (refusal or self._app)(scope, receive, send)

    async def _refusal(self, request: HTTPConnection) -> Response | None:
        origin, host = request.headers.get("origin"), request.headers.get("host")
        if origin not in (None, f"http://{host}", f"https://{host}"):
            return PlainTextResponse("This request comes from another site.", 403)
        if request.scope["path"] in OPEN_PATHS:
            return None
        try:
            viewer = await self._viewers.identify(presented_secret(request.headers))
        except ServerError as error:
            if error.status == 429:
                return PlainTextResponse(str(error), 429)
            return PlainTextResponse("The API does not answer, so nobody can be let in. Try again soon.", 503)
        if viewer:
            request.scope[VIEWER] = viewer
            return None
        if request.scope["path"] == "/" and request.scope.get("method") == "GET":
            here = f"/?{request.url.query}".removesuffix("?")
            return RedirectResponse(f"/login?{urlencode({'next': here})}", 303)
        # The words in brackets make an open page call its `request_refresh_jwt` hook: see `create_app`.
        return PlainTextResponse("Sign in at /login. (JWT Expired)", 401, {"WWW-Authenticate": "Bearer"})
