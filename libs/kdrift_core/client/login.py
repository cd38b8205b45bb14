"""Stores logins, and decides which server and token a client uses."""

import os
from pathlib import Path

from platformdirs import user_data_path
from pydantic import BaseModel, ValidationError

from kdrift_core.client.addresses import server_address, token_in_link
from kdrift_core.errors import UsageError


class Login(BaseModel):
    """A server and a token for it."""

    url: str
    token: str


def home() -> Path:
    """The folder for logins and for the data of `kdrift up`."""
    return Path(os.environ.get("KDRIFT_HOME") or user_data_path("kdrift")).expanduser().absolute()


def save_login(url: str, token: str, *, embedded: bool = False) -> None:
    """Store a login in a file that only this user can read.

    The `embedded` login, which `kdrift up` writes, has its own file. So it never replaces one from `kdrift login`.
    """
    home().mkdir(parents=True, exist_ok=True, mode=0o700)
    descriptor = os.open(_path(embedded), os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
    with os.fdopen(descriptor, "w") as file:
        file.write(Login(url=url.rstrip("/"), token=token).model_dump_json())


def stored_login(*, embedded: bool = False) -> Login | None:
    """The login that `kdrift login` stored. With `embedded`, the login that `kdrift up` stored."""
    path = _path(embedded)
    try:
        return Login.model_validate_json(path.read_bytes()) if path.is_file() else None
    except ValidationError:
        raise UsageError(f"{path} is damaged. Delete it, and log in again.") from None


def resolve_login(url: str | None = None, token: str | None = None) -> tuple[str, str]:
    """The server's address and the token. Arguments come first, then the environment, then the stored logins.

    A stored token is used only for the server that it was stored for.
    """
    given = (url or os.environ.get("KDRIFT_URL", "")).strip()
    url = server_address(given) if given else ""
    token = (token or token_in_link(given) or os.environ.get("KDRIFT_TOKEN", "")).strip()
    if not (url and token):
        for login in (stored_login(), stored_login(embedded=True)):
            if login and url in ("", server_address(login.url)):
                url = server_address(login.url)
                token = token or login.token
                break
    if not url:
        raise UsageError("No server is known. Start one with `kdrift up`, or run `kdrift login URL`.")
    if not token:
        raise UsageError(f"There is no token for {url}. Run `kdrift login {url}`, or set KDRIFT_TOKEN.")
    if not (token.isascii() and token.isprintable()):
        raise UsageError("The token holds characters that no token has. Copy it again.")
    return url, token


def _path(embedded: bool) -> Path:
    return home() / ("embedded-login.json" if embedded else "login.json")
