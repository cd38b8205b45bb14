"""Finds the token or session cookie in a request. The API and the dashboard must do this in the same way."""

import re
from collections.abc import Mapping

SESSION_SECONDS = 30 * 24 * 3600


def cookie_name(host: str) -> str:
    """The name of the session cookie for this `Host` header.

    Browsers share cookies between ports. The name includes the port, so that two servers on one host keep their own.
    """
    port = re.search(r":([0-9]+)$", host)
    return f"kdrift_session_{port[1]}" if port else "kdrift_session"


def presented_secret(headers: Mapping[str, str]) -> str:
    """A request's bearer token, or else its session cookie. The result is empty if it has neither."""
    scheme, _, bearer = headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        return bearer.strip()
    # `http.cookies` is not used, since it stops parsing at any malformed cookie that another program on this host has
    # set.
    cookie = re.search(rf"(?:^|; *){cookie_name(headers.get('host', ''))}=([^;]*)", headers.get("cookie", ""))
    return cookie[1] if cookie else ""
