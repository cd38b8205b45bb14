"""The client's HTTP layer. It sends requests, reads paged lists, waits out rate limits and raises errors."""

import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from typing import IO, Any, TypeVar
from urllib.parse import quote

import httpx
from pydantic import BaseModel, ValidationError
from typing_extensions import Self

from kdrift_core.client.addresses import proxy_for, valid_url
from kdrift_core.client.login import resolve_login
from kdrift_core.errors import ServerError, UsageError
from kdrift_core.protocol.schemas import API_PREFIX, MAX_PAGE, Page

Model = TypeVar("Model", bound=BaseModel)
RATE_WAITS = 6
_LONGEST_RATE_WAIT_SECONDS = 60
# Uvicorn closes a connection after five idle seconds, and a request sent just then would be lost. So the client drops
# idle connections sooner.
_LIMITS = httpx.Limits(max_connections=100, keepalive_expiry=2)


class Connection:
    """HTTP connections to one server, with one token.

    A request that hits the rate limit waits and is sent again, up to `rate_waits` times. Requests go through the user's
    proxy, unless the server is on this machine or `direct` is set.
    """

    def __init__(
        self, url: str | None = None, token: str | None = None, *, rate_waits: int = RATE_WAITS, direct: bool = False
    ) -> None:
        self._rate_waits = rate_waits
        self.url, token = resolve_login(url, token)
        self._proxy = None if direct else proxy_for(self.url)
        try:
            transport = self._transport()
        except OSError as error:
            raise UsageError(f"The certificates cannot be read ({error}). Check SSL_CERT_FILE.") from None
        self._http = httpx.Client(
            base_url=self.url + API_PREFIX,
            headers={"Authorization": f"Bearer {token}"},
            timeout=httpx.Timeout(300, connect=5),
            # Given an explicit transport, httpx ignores the proxy variables, which `proxy_for` has handled.
            transport=transport,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the connections."""
        self._http.close()

    def _transport(self) -> httpx.HTTPTransport:
        if self._proxy is None:
            return httpx.HTTPTransport(limits=_LIMITS)
        problem = "is no valid http://, https:// or socks5:// address. Correct it"
        if address := valid_url(self._proxy.url):
            try:
                with suppress(ValueError):  # httpx raises this for a scheme that it does not support.
                    return httpx.HTTPTransport(limits=_LIMITS, proxy=httpx.Proxy(address))
            except ImportError:
                problem = 'needs SOCKS support. Run `pip install "httpx[socks]"`'
        raise UsageError(f"The proxy in {self._proxy.variable} {problem}, or {self._how_to_bypass_proxy()}.")

    def _how_to_bypass_proxy(self) -> str:
        return f"add {httpx.URL(self.url).host} to no_proxy"

    def _pages(self, model: type[Model], *path: str, **filters: str) -> Iterator[Model]:
        """Every item of a paged list."""
        for offset in count(step=MAX_PAGE):
            page = self._call(Page[Any], "GET", *path, params={**filters, "offset": offset, "limit": MAX_PAGE})
            yield from map(model.model_validate, page.items)
            if offset + MAX_PAGE >= page.total:
                return

    def _call(self, model: type[Model], method: str, *path: str, **arguments: Any) -> Model:
        """Send a request, and parse its answer as `model`."""
        response = self._request(method, *path, **arguments)
        try:
            return model.model_validate_json(response.content)
        except ValidationError:
            raise self._unexpected_answer(response) from None

    def _request(self, method: str, *path: str, **arguments: Any) -> httpx.Response:
        """Send a request to the API path with these segments. Raises `ServerError` unless it succeeds."""
        if any(part in ("", ".", "..") for part in path):
            raise UsageError("That is not an id. `kdrift runs` and `kdrift jobs` list the ids.")
        address = "/".join(quote(part, safe="") for part in path)
        response = self._send(method, address, **arguments)
        for _ in range(self._rate_waits):
            wait = response.headers.get("retry-after", "")
            if response.status_code != httpx.codes.TOO_MANY_REQUESTS or not wait.isdecimal():
                break
            time.sleep(min(int(wait), _LONGEST_RATE_WAIT_SECONDS))
            response = self._send(method, address, **arguments)
        content_type = response.headers.get("content-type", "")
        if response.is_success and not content_type.startswith("text/html"):
            return response
        if content_type.startswith("application/problem+json"):
            raise ServerError(response.json()["detail"], response.status_code)
        raise self._unexpected_answer(response)

    def _unexpected_answer(self, response: httpx.Response) -> ServerError:
        """The error for an answer that came from something other than our API, such as a proxy or a website."""
        answer = f"{response.status_code} {response.reason_phrase}"
        if response.is_success:
            answer = "with something other than the API's data"
        remedy = "Check that it is a KnowledgeDrift server, and that it is up."
        path = httpx.URL(self.url).path
        if path != "/":
            remedy += f" Try its address without {path}."
        if self._proxy:
            remedy += (
                f" The request went through {self._proxy.variable}: check that too, or {self._how_to_bypass_proxy()}."
            )
        return ServerError(f"{self.url} answered {answer}. {remedy}", response.status_code)

    def _send(self, method: str, address: str, file: IO[bytes] | None = None, **arguments: Any) -> httpx.Response:
        if file:
            file.seek(0)  # The request may be a repeat, after a wait for the rate limit.
            arguments["content"] = file
        try:
            return self._http.request(method, address, **arguments)
        except Exception as error:
            # httpx does not wrap the errors of its optional SOCKS library in `TransportError`.
            if not (isinstance(error, httpx.TransportError) or type(error).__module__.startswith("socksio")):
                raise
            remedy = "Check the address, or start a local server with `kdrift up`."
            if self._proxy:
                remedy = f"Check the address and the proxy in {self._proxy.variable}, or {self._how_to_bypass_proxy()}."
            raise ServerError(f"No answer from {self.url} ({str(error) or type(error).__name__}). {remedy}") from None
