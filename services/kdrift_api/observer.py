"""Middleware that reports the status and duration of each request. The metrics and the request log both use it."""

import time
from collections.abc import Callable

from starlette.types import ASGIApp, Message, Receive, Scope, Send

Observer = Callable[[Scope, int, float], None]
"""Called after a request with its ASGI scope, the HTTP status, and the seconds until the response's last byte."""


class ObserverMiddleware:
    """ASGI middleware that calls `observer` after each HTTP request, also after one that raised."""

    def __init__(self, app: ASGIApp, observer: Observer) -> None:
        self._app = app
        self._observer = observer

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        started = time.perf_counter()
        status = 500  # Reported if the application raises before it responds.

        async def send_noting_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self._app(scope, receive, send_noting_status)
        finally:
            self._observer(scope, status, time.perf_counter() - started)


def route_of(scope: Scope) -> str | None:
    """The path template of the route that handled a request, or None if the request never reached a route."""
    return getattr(scope.get("route"), "path", None) or None
