"""Checks each request's Host, Origin, token, rate and size before routing, so that no route can forget a check."""

import math
import re
import time

from limits import RateLimitItemPerSecond
from limits.storage import MemoryStorage
from limits.strategies import FixedWindowRateLimiter
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from kdrift_api.problems import problem
from kdrift_core.errors import KdriftError
from kdrift_core.limits import MAX_MANIFEST_BYTES
from kdrift_core.protocol.schemas import API_PREFIX, Identity
from kdrift_core.protocol.sessions import presented_secret
from kdrift_store.accounts.tokens import authenticate
from kdrift_store.store import Store

OPEN_PATHS = ("/healthz", "/readyz")
MAX_BODY_BYTES = 2**20
RATE_SECONDS = 10


class RequestGuard:
    """The ASGI middleware that makes these checks. It puts the `Identity` of an accepted request in `request.user`."""

    def __init__(self, app: ASGIApp, store: Store) -> None:
        self.app = app
        self.store = store
        self._rate = RateLimitItemPerSecond(store.settings.requests_per_second * RATE_SECONDS, RATE_SECONDS)
        self._limiter = FixedWindowRateLimiter(MemoryStorage())

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan" or scope["path"] in OPEN_PATHS:
            return await self.app(scope, receive, send)
        headers = Headers(scope=scope)
        limit = self._body_limit(scope)
        received = 0
        try:
            self._check_host_and_origin(headers)
            scope["user"] = await self._authenticate(presented_secret(headers))
            _check_size(int(headers.get("content-length", 0)), limit)
        except (HTTPException, KdriftError) as error:
            return await problem(error)(scope, receive, send)

        async def receive_within_limit() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            _check_size(received, limit)
            return message

        async def send_with_nosniff(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message)["X-Content-Type-Options"] = "nosniff"
            await send(message)

        await self.app(scope, receive_within_limit, send_with_nosniff)

    def _check_host_and_origin(self, headers: Headers) -> None:
        host = headers.get("host", "").lower()
        name = re.sub(r":\d+$", "", host).strip("[]")
        if name not in self.store.settings.allowed_hosts:
            raise HTTPException(
                400, f"This server does not answer to the name {name!r}. Add it to KDRIFT_ALLOWED_HOSTS."
            )
        origin = headers.get("origin")
        if origin is not None and origin.lower() not in (f"http://{host}", f"https://{host}"):
            raise HTTPException(403, f"Pages from {origin!r} may not call this server. Only its own may.")

    async def _authenticate(self, secret: str) -> Identity:
        """Return the user to whom the secret belongs, and count the request against their rate limit."""
        user = await run_in_threadpool(authenticate, self.store, secret) if secret else None
        # All requests without a valid token share one rate limit, so they cannot use up the limit of any user.
        caller = user.name if user else ""
        if not self._limiter.hit(self._rate, caller):
            wait = math.ceil(self._limiter.get_window_stats(self._rate, caller).reset_time - time.time())
            detail = (
                f"That is more than {self._rate.amount:,} requests in {RATE_SECONDS} seconds. "
                "Wait and repeat it, or have the admin raise KDRIFT_REQUESTS_PER_SECOND."
            )
            raise HTTPException(429, detail, {"Retry-After": str(max(1, wait))})
        if user:
            return user
        if secret:
            detail = "The token is wrong or was revoked. Ask the server's admin for one, and log in again."
        else:
            detail = "This needs a token. Send it as `Authorization: Bearer TOKEN`."
        raise HTTPException(401, detail, {"WWW-Authenticate": "Bearer"})

    def _body_limit(self, scope: Scope) -> int:
        if scope.get("method") == "PUT" and scope["path"].startswith(f"{API_PREFIX}/blobs/"):
            return self.store.settings.max_blob_bytes
        return MAX_MANIFEST_BYTES if scope["path"] == f"{API_PREFIX}/runs" else MAX_BODY_BYTES


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        raise HTTPException(
            413,
            f"The request is over this route's limit of {limit:,} bytes. "
            "For a blob, the server's admin can raise KDRIFT_MAX_BLOB_BYTES.",
        )
