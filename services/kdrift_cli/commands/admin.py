"""`kdrift admin`: commands for the server's owner. They work directly on the database, not through the API."""

from typing import Annotated, Literal

import typer

from kdrift_cli.commands import upkeep
from kdrift_cli.commands.tokens import show_secret, show_tokens
from kdrift_cli.output import AsJson, print_json, print_table, say
from kdrift_cli.server_store import open_store
from kdrift_core.base.extras import needs_extra

app = typer.Typer(help="Manage a server. Run this where its API runs.", no_args_is_help=True)
users = typer.Typer(help="Add, list and remove users.", no_args_is_help=True)
tokens = typer.Typer(help="Make, list and revoke anyone's tokens.", no_args_is_help=True)
app.add_typer(users, name="users")
app.add_typer(tokens, name="tokens")
for command in (upkeep.backup, upkeep.restore, upkeep.collect, upkeep.adopt):
    app.command()(command)
User = Annotated[str, typer.Argument(help="A user's name.")]


@users.command("set")
@needs_extra("server")
def set_role(user: User, role: Annotated[Literal["viewer", "member", "admin"], typer.Argument()]) -> None:
    """Add a user, or change a user's role."""
    from kdrift_store.accounts.users import set_user

    with open_store() as store:
        set_user(store, user, role)
    say(f"{user} has the role {role}. `kdrift admin tokens create {user}` makes a token.")


@users.command("list")
@needs_extra("server")
def list_all_users(as_json: AsJson = False) -> None:
    """List the users and their roles."""
    from kdrift_store.accounts.users import list_users

    with open_store() as store:
        found = list_users(store)
    if as_json:
        print_json(found)
    else:
        print_table(["Name", "Role"], ([user.name, user.role] for user in found))


@users.command()
@needs_extra("server")
def remove(user: User) -> None:
    """Delete a user and their tokens. Their runs stay, without an owner."""
    from kdrift_store.accounts.users import remove_user

    with open_store() as store:
        remove_user(store, user)
    _say_revoked(f"Removed {user}.", user, None)


@tokens.command()
@needs_extra("server")
def create(
    user: User,
    name: Annotated[str | None, typer.Option(help="The token's name; by default the user's.")] = None,
    as_json: AsJson = False,
) -> None:
    """Make a token for a user, and print it.

    The token cannot be shown again. A user who does not exist yet is added as a member.
    """
    from kdrift_store.accounts.tokens import create_token
    from kdrift_store.accounts.users import set_user

    with open_store() as store:
        user = set_user(store, user).name
        show_secret(name or user, create_token(store, user, name or user), as_json)


@tokens.command("list")
@needs_extra("server")
def list_all_tokens(as_json: AsJson = False) -> None:
    """List the names of all users' tokens."""
    from kdrift_store.accounts.tokens import list_tokens

    with open_store() as store:
        show_tokens(list_tokens(store), as_json)


@tokens.command()
@needs_extra("server")
def revoke(user: User, name: Annotated[str | None, typer.Option(help="Revoke only this token.")] = None) -> None:
    """Make a user's tokens stop working."""
    from kdrift_store.accounts.tokens import revoke_token

    with open_store() as store:
        revoke_token(store, user, name)
    revoked = f"the token {name}" if name else "all tokens"
    _say_revoked(f"Revoked {revoked} of {user}.", user, name)


def _say_revoked(message: str, user: str, name: str | None) -> None:
    """Print the message, and warn if the revoked tokens include the one that the server installs at each start."""
    from kdrift_store.accounts.tokens import ADMIN

    say(message)
    if user == ADMIN and name in (None, ADMIN):
        say("The next start installs the token `admin` again, unless you replace it first: see docs/team.md.")
