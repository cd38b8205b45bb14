"""The database and storage of the server on this machine, for the `admin` commands."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from kdrift_core.errors import UsageError

if TYPE_CHECKING:
    from kdrift_store.settings import Settings
    from kdrift_store.store import Store


@contextmanager
def server_settings() -> Iterator["Settings"]:
    """The settings of the server that the KDRIFT_* variables describe. Without them, the settings of `kdrift up`."""
    from kdrift_cli.embedded.private_home import private_home
    from kdrift_core.client.login import home
    from kdrift_store.settings import Settings

    if os.environ.get("KDRIFT_DATABASE_URL"):
        yield Settings.load()
    elif (home() / "kdrift.db").exists():
        with private_home():
            yield Settings.embedded(home())
    else:
        raise UsageError(
            f"`kdrift up` has never run on {home()}, and KDRIFT_DATABASE_URL is not set. "
            "For a team server, run: docker compose exec api kdrift admin ..."
        )


@contextmanager
def open_store() -> Iterator["Store"]:
    """Open the store of the server on this machine, as `server_settings` finds it."""
    from kdrift_store.store import Store

    with server_settings() as settings, Store(settings) as store:
        yield store
