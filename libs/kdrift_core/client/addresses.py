"""Parses a server's address as people type or paste it, and finds the proxy to use for it."""

import ipaddress
import re
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import parse_qs, urlsplit
from urllib.request import getproxies, proxy_bypass

import httpx

from kdrift_core.errors import UsageError

_OWN_PAGES = re.compile(r"(/(login|healthz|readyz|api|api/v1(/.*)?))?/*$")
"""Matches one of the server's own pages at the end of a pasted link. It is cut off to get the server's address."""
_HOST = re.compile(r"([\w-]{1,63}\.)*[\w-]{1,63}\.?|[0-9a-f.]*:[0-9a-f:.]+")


def valid_url(text: str) -> httpx.URL | None:
    """The parsed address, or None if its host or port is invalid.

    The port's range is checked here, since the operating system would silently wrap port 70000 to 4464.
    """
    with suppress(httpx.InvalidURL, UnicodeError):
        url = httpx.URL(text)
        if url.host and _HOST.fullmatch(url.raw_host.decode().lower()) and (url.port is None or 0 < url.port < 2**16):
            return url
    return None


def server_address(text: str) -> str:
    """The server's base address, from that address or from any link to the server.

    Error messages never repeat the text, since it may hold a token.
    """
    text = text.strip()
    if not text.lower().startswith(("http://", "https://")):
        raise UsageError("The server's address must start with http:// or https://.")
    scheme, _, rest = text.partition(":")
    url = valid_url(f"{scheme.lower()}:{rest}")
    if url is None:
        raise UsageError(
            "The server's address needs a valid host name, and a port from 1 to 65535 if it has one. "
            "Write it like https://drift.example.org or http://127.0.0.1:8040."
        )
    if url.userinfo:
        raise UsageError("The server's address holds a user or a password. Leave them out: a token signs you in.")
    path = url.raw_path.decode().partition("?")[0]
    return f"{url.scheme}://{url.netloc.decode()}{_OWN_PAGES.sub('', path)}"


def token_in_link(text: str) -> str:
    """The token in a sign-in link, as `kdrift up` prints it. The result is empty for any other address."""
    return parse_qs(text.strip().partition("#")[2]).get("token", [""])[0]


def is_loopback(url: str) -> bool:
    """Whether an address can only mean this machine."""
    host = httpx.URL(url).host.removesuffix(".")
    with suppress(ValueError):
        address = ipaddress.ip_address(host.removeprefix("::ffff:"))
        return address.is_loopback or address.is_unspecified
    return host == "localhost" or host.endswith(".localhost")


@dataclass(frozen=True, repr=False)
class Proxy:
    """A proxy from the environment. Messages name its variable, since its address may hold a password."""

    variable: str
    url: str


def proxy_for(url: str) -> Proxy | None:
    """The proxy that the environment sets for this server, if any.

    Only the variable that applies to this server is used, so a broken value in another one does no harm.
    """
    server = urlsplit(url)
    if is_loopback(url) or proxy_bypass(server.netloc) or proxy_bypass(server.hostname or ""):
        return None
    proxies = getproxies()
    for scheme in (server.scheme, "all"):
        if address := proxies.get(scheme, "").strip():
            return Proxy(f"{scheme}_proxy", address if "://" in address else f"http://{address}")
    return None
