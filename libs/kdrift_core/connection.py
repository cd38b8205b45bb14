"""HTTP for the client: addresses, pages, the rate limit, and answers as errors."""

import time
from collections.abc import Iterator
from typing import IO, Any, TypeVar
from urllib.parse import quote

import httpx
from pydantic import BaseModel
from typing_extensions import Self

from kdrift_core.errors import ServerError, UsageError
from kdrift_core.login import resolve_login
from kdrift_core.schemas import API_PREFIX, MAX_PAGE

Model = TypeVar("Model", bound=BaseModel)
RATE_WAITS = 6


class Connection:
    """The connections to one server, with one token. It waits out the rate limit `rate_waits` times a request."""

    def __init__(self, url: str | None = None, token: str | None = None, *, rate_waits: int = RATE_WAITS) -> None:
        self._rate_waits = rate_waits
        self.url, token = resolve_login(url, token)
        self._http = httpx.Client(
            base_url=self.url + API_PREFIX,
            headers={"Authorization": f"Bearer {token}"},
            timeout=httpx.Timeout(300, connect=5),
            # Uvicorn closes a connection after five idle seconds, and a request sent just then would be lost.
            limits=httpx.Limits(max_connections=100, keepalive_expiry=2),
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the connections."""
        self._http.close()

    def _pages(self, model: type[Model], *path: str, **filters: str) -> Iterator[Model]:
        offset, total = 0, 1
        while offset < total:
            page = self._request("GET", *path, params={**filters, "offset": offset, "limit": MAX_PAGE}).json()
            yield from map(model.model_validate, page["items"])
            offset, total = offset + MAX_PAGE, page["total"]

    def _call(self, model: type[Model], method: str, *path: str, **arguments: Any) -> Model:
        return model.model_validate_json(self._request(method, *path, **arguments).content)

    def _request(self, method: str, *path: str, **arguments: Any) -> httpx.Response:
        if any(part in ("", ".", "..") for part in path):
            raise UsageError("That is not an id. `kdrift runs` and `kdrift jobs` list the ids.")
        address = "/".join(quote(part, safe="") for part in path)
        response = self._send(method, address, **arguments)
        for _ in range(self._rate_waits):
            if response.status_code != 429 or not (wait := response.headers.get("retry-after", "")).isdecimal():
                break
            time.sleep(min(int(wait), 60))
            response = self._send(method, address, **arguments)
        if response.is_success:
            return response
        if response.headers.get("content-type", "").startswith("application/problem+json"):
            raise ServerError(response.json()["detail"], response.status_code)
        raise ServerError(
            f"{self.url} answered {response.status_code} {response.reason_phrase}. "
            "Check that it is a KnowledgeDrift server, and that it is up.",
            response.status_code,
        )

    def _send(self, method: str, address: str, file: IO[bytes] | None = None, **arguments: Any) -> httpx.Response:
        if file:
            file.seek(0)
            arguments["content"] = file
        try:
            return self._http.request(method, address, **arguments)
        except httpx.TransportError as error:
            raise ServerError(
                f"No answer from {self.url} ({error or type(error).__name__}). "
                "Check the address, or start a local server with `kdrift up`."
            ) from None
