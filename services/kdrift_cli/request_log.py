"""One log line for each request to the API or the dashboard. Queries, headers and bodies are never logged."""

import logging

from starlette.types import ASGIApp, Scope

from kdrift_api.observed import Observed, route_of

PROBES = ("/healthz", "/readyz")
MAX_PATH = 300
log = logging.getLogger(__name__)


def logged(app: ASGIApp, user_key: str) -> ASGIApp:
    """Wrap a service that leaves its caller in the scope under `user_key`. Probes that succeed are left out."""

    def write(scope: Scope, status: int, seconds: float) -> None:
        if not (scope["path"] in PROBES and status == 200):
            fields = {
                "user": getattr(scope.get(user_key), "name", None),
                "method": scope["method"],
                "route": route_of(scope),
                "path": scope["path"][:MAX_PATH],
                "status": status,
                "seconds": round(seconds, 4),
            }
            log.info("request", extra=fields)

    return Observed(app, write)
