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
    """Wrap a service. `caller` finds the user in the scope that it leaves. Probes that succeed are left out."""

    def write(scope: Scope, status: int, seconds: float) -> None:
        if not (scope["path"] in PROBES and status == 200):
            fields = {
                "user": user.name if (user := caller(scope)) else None,
                "method": scope["method"],
                "route": route_of(scope),
                "path": scope["path"][:MAX_PATH],
                "status": status,
                "seconds": round(seconds, 4),
            }
            log.info("request", extra=fields)

    return ObserverMiddleware(app, write)
