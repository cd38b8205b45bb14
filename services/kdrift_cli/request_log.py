"""One log line for each request to the API or the dashboard. Queries, headers and bodies are never logged."""

import logging
from collections.abc import Callable

from starlette.types import ASGIApp, Scope

from kdrift_api.observer import ObserverMiddleware, route_of
from kdrift_core.protocol.schemas import Identity

PROBES = ("/healthz", "/readyz")
MAX_PATH = 300
log = logging.getLogger(__name__)


def logged(app: ASGIApp, caller: Callable[[Scope], Identity | None]) -> ASGIApp:
    """Wrap a service so that it logs each request, except health probes that succeed.

    `caller` finds the signed-in user in the request's ASGI scope, after the service has handled the request.
    """

    def write(scope: Scope, status: int, seconds: float) -> None:
        if not (scope["path"] in PROBES and status == 200):
            user = caller(scope)
            fields = {
                "user": user.name if user else None,
                "method": scope["method"],
                "route": route_of(scope),
                "path": scope["path"][:MAX_PATH],
                "status": status,
                "seconds": round(seconds, 4),
            }
            log.info("request", extra=fields)

    return ObserverMiddleware(app, write)
