"""Tells a function how each request ended. The metrics and the request log are both made from this."""

import time
from collections.abc import Callable

from starlette.types import ASGIApp, Message, Receive, Scope, Send

Observer = Callable[[Scope, int, float], None]
"""Takes the scope as the application left it, the status, and the seconds to the answer's last byte."""


class ObserverMiddleware:
    """ASGI middleware."""

    def __init__(self, app: ASGIApp, observer: Observer) -> None:
        self._app, self._observer = app, observer

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        started, status = time.perf_counter(), 500

        async def send_noted(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self._app(scope, receive, send_noted)
        finally:
            self._observer(scope, status, time.perf_counter() - started)


def route_of(scope: Scope) -> str | None:
    """The template of the route that took a request, or None if it was refused before it reached one."""
    return getattr(scope.get("route"), "path", None) or None
