"""`kdrift login` and `kdrift token`."""

import os
import sys
from typing import Annotated
from urllib.parse import urlsplit

import typer

from kdrift_cli.output import AsJson, print_json, say
from kdrift_core.errors import UsageError


def login(url: Annotated[str, typer.Argument(help="The server, such as https://drift.example.org.")]) -> None:
    """Check a token with a server, and store it. It comes from a prompt, stdin or KDRIFT_TOKEN."""
    from kdrift_core.client import Client
    from kdrift_core.login import save_login

    # There is no --token: other users can read a command line, and the shell's history keeps it.
    secret = os.environ.get("KDRIFT_TOKEN", "").strip() or _ask_for_token()
    with Client(url, secret) as client:
        address = urlsplit(client.url)
        if address.scheme == "http" and address.hostname not in ("localhost", "127.0.0.1", "::1"):
            say("Warning: over http:// the token and your runs travel unencrypted.")
        user = client.me()
    save_login(client.url, secret)
    say(f"Logged in to {client.url} as {user.name} ({user.role}).")


def token(as_json: AsJson = False) -> None:
    """Print the token that the other commands use."""
    from kdrift_core.login import resolve_login

    url, secret = resolve_login()
    if as_json:
        print_json({"url": url, "token": secret})
    else:
        print(secret)


def _ask_for_token() -> str:
    typed = typer.prompt("Token", hide_input=True, err=True) if sys.stdin.isatty() else sys.stdin.readline()
    if not typed.strip():
        raise UsageError("No token was given. The server's owner makes one with `kdrift admin tokens create`.")
    return typed.strip()
