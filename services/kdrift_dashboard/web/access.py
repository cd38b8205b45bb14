"""Access control. The dashboard lets in whoever presents a token or a session that the API accepts."""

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
"""The key under which a request's `Viewer` is stored in the ASGI scope."""
MAX_VIEWERS = 256


class Viewers:
    """Identifies viewers by their secret, which is a token or a session.

    The API is asked on every request, so a revoked token stops working at once. Only the clients are cached.
    """

    def __init__(self, api_url: str) -> None:
        self._api_url = api_url
        self._clients: BoundedCache[Client] = BoundedCache(MAX_VIEWERS)

    async def identify(self, secret: str | None) -> Viewer | None:
        """The viewer who holds a secret, or None if it is not valid. Raises `ServerError` if the API cannot tell."""
        # A blank secret must never reach Client, which would fall back on the login of the account that runs this.
        if not secret or not re.fullmatch(r"[!-~]{1,512}", secret):
            return None
        # Use asyncio's threads, not Starlette's. An API in the same process needs Starlette's threads to answer.
        return await asyncio.to_thread(self._ask, secret)

    def _ask(self, secret: str) -> Viewer | None:
        cached = self._clients.get(secret)
        # The client must not wait when it is rate-limited: one user would then block threads that all viewers share.
        client = cached or Client(self._api_url, secret, rate_waits=0, direct=True)
        try:
            return Viewer(client.me(), self._clients.put(secret, client))
        except ServerError as error:
            if cached is None:
                client.close()
            if error.status in (401, 403):
                return None
            raise


class RequireSignIn:
    """Middleware that refuses requests from other sites, and requests without a valid secret outside `OPEN_PATHS`."""

    def __init__(self, app: ASGIApp, viewers: Viewers) -> None:
        self._app, self._viewers = app, viewers

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = None if scope["type"] == "lifespan" else await self._refusal(HTTPConnection(scope))
        await (refusal or self._app)(scope, receive, send)

    async def _refusal(self, request: HTTPConnection) -> Response | None:
        """The response that refuses a request, or None to let it through. Stores the `Viewer` in the ASGI scope."""
        origin = request.headers.get("origin")
        host = request.headers.get("host")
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
        # Dash looks for "JWT Expired" and then calls the hook `request_refresh_jwt`, with which `create_app` reloads.
        return PlainTextResponse("Sign in at /login. (JWT Expired)", 401, {"WWW-Authenticate": "Bearer"})
