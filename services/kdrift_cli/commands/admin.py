"""`kdrift admin`: what the server's owner does on the database itself."""

from typing import Annotated, Literal

import typer

from kdrift_cli.commands import upkeep
from kdrift_cli.commands.tokens import show_secret, show_tokens
from kdrift_cli.output import AsJson, print_json, print_table, say
from kdrift_cli.server_store import open_store
from kdrift_core.base.extras import needs_extra

app = typer.Typer(help="Manage a server, on the machine or in the container of its API.", no_args_is_help=True)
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
    """Add a user, or change one's role."""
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
    """Make a token and print it. It cannot be shown again. A new user becomes a member."""
    from kdrift_store.accounts.tokens import create_token
    from kdrift_store.accounts.users import set_user

    with open_store() as store:
        user = set_user(store, user).name
        show_secret(name or user, create_token(store, user, name or user), as_json)


@tokens.command("list")
@needs_extra("server")
def list_all_tokens(as_json: AsJson = False) -> None:
    """List the tokens' names."""
    from kdrift_store.accounts.tokens import list_tokens

    with open_store() as store:
        show_tokens(list_tokens(store), as_json)


@tokens.command()
@needs_extra("server")
def revoke(user: User, name: Annotated[str | None, typer.Option(help="Only the token of this name.")] = None) -> None:
    """Make a user's tokens stop working."""
    from kdrift_store.accounts.tokens import revoke_token

    with open_store() as store:
        revoke_token(store, user, name)
    _say_revoked(f"Revoked {f'the token {name}' if name else 'all tokens'} of {user}.", user, name)


def _say_revoked(message: str, user: str, name: str | None) -> None:
    from kdrift_store.accounts.tokens import ADMIN

    say(message)
    if user == ADMIN and name in (None, ADMIN):
        say("The next start installs the token `admin` again, unless you replace it first: see docs/team.md.")
