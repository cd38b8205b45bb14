"""How a request proves who sent it: what the API and the dashboard must agree on."""

import re
from collections.abc import Mapping

SESSION_SECONDS = 30 * 24 * 3600


def cookie_name(host: str) -> str:
    """The session's cookie at this `Host`. Browsers share cookies between ports, so the name tells servers apart."""
    port = re.search(r":([0-9]+)$", host)
    return f"kdrift_session_{port[1]}" if port else "kdrift_session"


def presented_secret(headers: Mapping[str, str]) -> str:
    """A request's bearer token, or else its session cookie, or else nothing."""
    scheme, _, bearer = headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        return bearer.strip()
    # `http.cookies` gives up at the first odd cookie that another program on this host has set.
    cookie = re.search(rf"(?:^|; *){cookie_name(headers.get('host', ''))}=([^;]*)", headers.get("cookie", ""))
    return cookie[1] if cookie else ""
