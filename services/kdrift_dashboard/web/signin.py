"""Signing in and out. Signing in exchanges a token for a session, so that no cookie ever holds a token."""

import asyncio
import re
from html import escape
from typing import Any
from urllib.parse import parse_qs, urlencode

from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.routing import Route

from kdrift_core.errors import ServerError
from kdrift_core.protocol.sessions import SESSION_SECONDS, cookie_name
from kdrift_dashboard.render.documents import SIGNIN_SCRIPT, document
from kdrift_dashboard.web.access import Viewers

MAX_FORM_BYTES = 4096


def signin_routes(viewers: Viewers) -> list[Route]:
    """The routes `/login` and `/logout`."""

    async def login(request: Request) -> Response:
        if request.method != "POST":
            return _page(request)
        try:
            viewer = await viewers.identify(await _posted_token(request))
            if viewer is None:
                return _page(request, "The server does not know this token. Copy it again.", 401)
            session = await asyncio.to_thread(viewer.client.open_session)
        except ServerError as error:
            if error.status and error.status < 500:
                return _page(request, str(error), error.status)
            return _page(request, "The API does not answer. Try again soon.", 503)
        response = RedirectResponse(_destination(request), 303)
        response.set_cookie(value=session, max_age=SESSION_SECONDS, **_cookie(request))
        return response

    async def logout(request: Request) -> Response:
        cookie = _cookie(request)
        response: Response = RedirectResponse("/login", 303)
        try:
            if viewer := await viewers.identify(request.cookies.get(cookie["key"])):
                await asyncio.to_thread(viewer.client.close_session)
        except ServerError:
            problem = "This browser is signed out, but the API did not end the session. Revoking your token ends it."
            response = _page(request, problem, 503)
        response.delete_cookie(**cookie)
        return response

    return [Route("/login", login, methods=["GET", "POST"]), Route("/logout", logout, methods=["POST"])]


def _cookie(request: Request) -> dict[str, Any]:
    """The name and attributes of the session cookie."""
    # Behind a proxy that terminates TLS, only the Origin header shows that the browser used https.
    secure = request.url.scheme == "https" or request.headers.get("origin", "").startswith("https:")
    return {"key": cookie_name(request.headers["host"]), "httponly": True, "samesite": "lax", "secure": secure}


async def _posted_token(request: Request) -> str:
    """The token in the submitted form, or "" if there is none or the form is too large."""
    body = b""
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_FORM_BYTES:
            return ""
    return parse_qs(body.decode("latin-1")).get("token", [""])[0].strip()


def _destination(request: Request) -> str:
    """Where to go after signing in. Only `/` with a query is allowed, so that a link cannot lead to another site."""
    wanted = request.query_params.get("next", "/")
    return wanted if re.fullmatch(r"/(\?[^\x00-\x1f]*)?", wanted) else "/"


def _page(request: Request, problem: str = "", status: int = 200) -> Response:
    action = f"/login?{urlencode({'next': _destination(request)})}"
    page = document("signin.html", action=escape(action), problem=escape(problem), script=SIGNIN_SCRIPT)
    return HTMLResponse(page, status, {"Cache-Control": "no-store"})
