"""`kdrift login` and `kdrift token`."""

import os
import sys
from typing import Annotated

import typer

from kdrift_cli.output import AsJson, print_json, say
from kdrift_core.errors import UsageError


def login(
    url: Annotated[
        str, typer.Argument(help="The server's address, such as https://drift.example.org, or a link to it.")
    ],
) -> None:
    """Log in to a server, for the other commands to use.

    The token is taken from the URL if that is a sign-in link, or else from KDRIFT_TOKEN, a prompt or stdin. It is
    checked with the server, and then stored.
    """
    from kdrift_core.client import Client
    from kdrift_core.client.addresses import is_loopback, server_address, token_in_link
    from kdrift_core.client.login import save_login

    address = server_address(url)
    # There is no --token: other users can read a command line, and the shell's history keeps it.
    secret = token_in_link(url) or os.environ.get("KDRIFT_TOKEN", "").strip() or _ask_for_token()
    with Client(address, secret) as client:
        if address.startswith("http:") and not is_loopback(address):
            say("Warning: over http:// the token and your runs travel unencrypted.")
        user = client.me()
    save_login(client.url, secret)
    say(f"Logged in to {client.url} as {user.name} ({user.role}).")


def token(as_json: AsJson = False) -> None:
    """Print the token that the other commands use."""
    from kdrift_core.client.login import resolve_login

    url, secret = resolve_login()
    if as_json:
        print_json({"url": url, "token": secret})
    else:
        print(secret)


def _ask_for_token() -> str:
    from kdrift_core.client.addresses import token_in_link

    if sys.stdin.isatty():
        typed = typer.prompt("Token", hide_input=True, err=True)
    else:
        typed = sys.stdin.buffer.readline().decode("utf-8-sig", errors="replace")
    if not typed.strip():
        raise UsageError("No token was given. The server's owner makes one with `kdrift admin tokens create`.")
    return token_in_link(typed) or typed.strip()
