"""`kdrift tokens`: manages the user's own tokens, through the API."""

from typing import TYPE_CHECKING, Annotated

import typer

from kdrift_cli.output import AsJson, print_json, print_table, say
from kdrift_cli.remote import connect

if TYPE_CHECKING:
    from kdrift_core.protocol.schemas import TokenInfo

app = typer.Typer(help="Make, list and revoke your own tokens.", no_args_is_help=True)
Name = Annotated[str, typer.Argument(help="The token's name, such as laptop.")]


@app.command()
def create(name: Name, as_json: AsJson = False) -> None:
    """Make a token and print it. It cannot be shown again."""
    with connect() as client:
        show_secret(name, client.create_token(client.me().name, name), as_json)


@app.command("list")
def list_(as_json: AsJson = False) -> None:
    """List your tokens' names."""
    with connect() as client:
        show_tokens(client.tokens(client.me().name), as_json)


@app.command()
def revoke(name: Name) -> None:
    """Make a token stop working, and sign out the browsers that used it."""
    with connect() as client:
        client.revoke_token(client.me().name, name)
    say(f"Revoked {name}.")


def show_secret(name: str, secret: str, as_json: bool) -> None:
    """Print a new token."""
    if as_json:
        print_json({"name": name, "token": secret})
    else:
        print(secret)


def show_tokens(tokens: list["TokenInfo"], as_json: bool) -> None:
    """Print each token's user, name and time of creation."""
    if as_json:
        print_json(tokens)
    else:
        rows = ([token.user, token.name, f"{token.created_at:%Y-%m-%d %H:%M %Z}"] for token in tokens)
        print_table(["User", "Name", "Created"], rows)
